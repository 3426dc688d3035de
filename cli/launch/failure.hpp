// Which rank brought a job down.
#pragma once

#include <optional>
#include <string>

namespace fd::cli::launch {

struct Failure {
  std::string text;
  int status = 1;
};

// From a status of waitpid; nothing after a clean exit.
std::optional<Failure> failure_of(const std::string& who, int wait_status);

// The others notice that a rank is dying before its parent does, and may be quicker to exit. They
// then return 1 or abort, so any other failure in the same moment is the likelier cause.
class Blame {
 public:
  void add(const Failure& failure, double time);

  [[nodiscard]] const std::optional<Failure>& first() const { return first_; }
  // From when first() no longer changes; infinite while there is none.
  [[nodiscard]] double settled_time() const;

 private:
  std::optional<Failure> first_;
  double time_ = 0;
};

}  // namespace fd::cli::launch
