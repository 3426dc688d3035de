// A subcommand's options. CLI11 parses them, behind this class, so that one file compiles it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

namespace CLI {
class App;
}

namespace fd::cli {

// The command line makes no sense. The command exits with status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// `names` is as "-n,--ranks". Without a dash it is a positional argument. Targets keep their value
// when the option is absent, and must last until the subcommand has run.
class Options {
 public:
  // A vector or a function takes each occurrence in turn.
  using Target =
      std::variant<int*, int64_t*, double*, std::string*, std::optional<int>*,
                   std::optional<int64_t>*, std::optional<double>*, std::optional<std::string>*,
                   std::vector<std::string>*, std::function<void(const std::string&)>>;

  explicit Options(CLI::App& app) : app_(app) {}

  void add(const std::string& names, const std::string& value_name, const Target& target,
           const std::string& help);
  void flag(const std::string& names, bool* target, const std::string& help);
  // Everything from the first argument that is no option, or after "--", as it was written.
  void rest(std::vector<std::string>* target);
  // Shown below the options in --help.
  void footer(const std::string& text);

 private:
  CLI::App& app_;
};

// Runs a subcommand whose options have been parsed, and returns the exit status.
using Action = std::function<int()>;

struct Subcommand {
  const char* name;
  Action (*declare)(Options& options);
  const char* summary;
};

// The action that the command line selects; for --help and --version, one that prints them.
Action parse_command_line(std::span<const Subcommand> subcommands, int argc, char** argv);

}  // namespace fd::cli
