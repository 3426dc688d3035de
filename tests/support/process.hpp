// Running programs from a test.
//
//   const Outcome outcome = run({kFlexdist, "info"}, {.env = {{"FD_COMM", "shm"}}});
//   EXPECT_EQ(outcome.status, 0) << outcome;
#pragma once

#include <fcntl.h>
#include <ftw.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <optional>
#include <ostream>
#include <string>
#include <system_error>
#include <vector>

namespace fd::test {

inline const std::string kFlexdist = FD_BUILD_DIR "/bin/flexdist";

using Command = std::vector<std::string>;
// Changes to the environment; std::nullopt unsets a variable.
using Env = std::map<std::string, std::optional<std::string>>;

struct RunOptions {
  Env env;
  double timeout_s = 120;
  std::string directory;  // Empty for the test's own.
  std::string input;      // All of its standard input.
};

struct Outcome {
  int status = -1;  // As a shell gives it: 128 + N after signal N. -1 after a timeout.
  std::string out;
  std::string err;
  double seconds = 0;
};

inline std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << (outcome.status < 0 ? "timed out" : "status " + std::to_string(outcome.status))
                << "\n--- stdout\n"
                << outcome.out << "--- stderr\n"
                << outcome.err;
}

inline int checked(int result, const std::string& what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Whether `condition` comes true in time.
template <class Condition>
bool eventually(Condition condition, double timeout_s = 60) {
  const double deadline = seconds_now() + timeout_s;
  while (!condition()) {
    if (seconds_now() > deadline) return false;
    usleep(5000);
  }
  return true;
}

inline std::string read_all(int file) {
  std::string text;
  char block[16384];
  while (const auto count = pread(file, block, sizeof block, static_cast<off_t>(text.size()))) {
    text.append(block, checked(static_cast<int>(count), "read"));
  }
  return text;
}

inline std::string read_file(const std::string& path) {
  const int file = checked(open(path.c_str(), O_RDONLY | O_CLOEXEC), path);
  std::string text = read_all(file);
  close(file);
  return text;
}

inline void write_file(const std::string& path, const std::string& text, mode_t mode = 0644) {
  const int file =
      checked(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode), path);
  checked(write(file, text.data(), text.size()) == std::ssize(text) ? 0 : -1, path);
  close(file);
}

// A program in the background, in its own process group, which ends with this object.
class Process {
 public:
  explicit Process(const Command& command, const RunOptions& options = {})
      : timeout_s_(options.timeout_s) {
    std::vector<std::string> variables;
    for (char** entry = environ; *entry != nullptr; ++entry) {
      const std::string text = *entry;
      if (!options.env.contains(text.substr(0, text.find('=')))) variables.push_back(text);
    }
    for (const auto& [name, value] : options.env) {
      if (value) variables.push_back(name + "=" + *value);
    }
    const std::vector<char*> argv = pointers(command);
    const std::vector<char*> envp = pointers(variables);
    const int in = memory_file();
    checked(static_cast<int>(write(in, options.input.data(), options.input.size())), "write");
    lseek(in, 0, SEEK_SET);

    pid_ = checked(fork(), "fork");
    setpgid(pid_, pid_);  // In both processes, so that neither has to wait for the other.
    if (pid_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      // A shell that runs the tests in the background leaves these ignored.
      for (const int number : {SIGINT, SIGQUIT, SIGHUP}) std::signal(number, SIG_DFL);
      dup2(in, STDIN_FILENO);
      dup2(out_, STDOUT_FILENO);
      dup2(err_, STDERR_FILENO);
      if (options.directory.empty() || chdir(options.directory.c_str()) == 0) {
        execvpe(argv[0], argv.data(), envp.data());
      }
      perror(argv[0]);
      _exit(127);
    }
    close(in);
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    reap();
    close(out_);
    close(err_);
  }

  [[nodiscard]] pid_t pid() const { return pid_; }
  void signal(int number) const {
    if (!reaped_) kill(pid_, number);
  }
  [[nodiscard]] bool running() const {
    siginfo_t info{};
    return !reaped_ && waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 &&
           info.si_pid == 0;
  }

  // What it has written so far.
  [[nodiscard]] std::string out() const { return read_all(out_); }
  [[nodiscard]] std::string err() const { return read_all(err_); }

  // Waits for the text on either stream. False if the program ends or times out first.
  [[nodiscard]] bool wait_for(const std::string& text) const {
    const auto seen = [&] { return (out() + err()).find(text) != std::string::npos; };
    eventually([&] { return !running() || seen(); }, timeout_s_);
    return seen();
  }

  // Waits for its end, and kills it at the timeout.
  Outcome wait() {
    const bool ended = eventually([&] { return !running(); }, timeout_s_);
    reap();
    const int status = WIFEXITED(status_) ? WEXITSTATUS(status_) : 128 + WTERMSIG(status_);
    return {ended ? status : -1, out(), err(), seconds_now() - start_};
  }

 private:
  static std::vector<char*> pointers(const std::vector<std::string>& strings) {
    std::vector<char*> list(strings.size() + 1);
    for (size_t i = 0; i < strings.size(); ++i) list[i] = const_cast<char*>(strings[i].c_str());
    return list;
  }

  // Appending keeps the writes of several processes whole.
  static int memory_file() {
    const int file = checked(memfd_create("test", MFD_CLOEXEC), "memfd_create");
    fcntl(file, F_SETFL, O_APPEND);
    return file;
  }

  // Until it is reaped, its id can't pass to a stranger.
  void reap() {
    if (reaped_) return;
    kill(-pid_, SIGKILL);
    waitpid(pid_, &status_, 0);
    reaped_ = true;
  }

  double timeout_s_;
  double start_ = seconds_now();
  int out_ = memory_file();
  int err_ = memory_file();
  pid_t pid_ = -1;
  int status_ = 0;
  bool reaped_ = false;
};

inline Outcome run(const Command& command, const RunOptions& options = {}) {
  return Process(command, options).wait();
}

inline bool on_path(const std::string& program) {
  return run({"sh", "-c", "command -v \"$0\"", program}).status == 0;
}

// A new folder, removed with all that is in it.
class TempDir {
 public:
  TempDir() {
    const char* base = std::getenv("TMPDIR");
    path_ = std::string(base != nullptr ? base : "/tmp") + "/flexdist-test-XXXXXX";
    checked(mkdtemp(path_.data()) != nullptr ? 0 : -1, path_);
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    const auto erase = [](const char* path, const struct stat*, int, FTW*) { return remove(path); };
    nftw(path_.c_str(), erase, 16, FTW_DEPTH | FTW_PHYS);
  }

  [[nodiscard]] const std::string& path() const { return path_; }
  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

// A loopback port for a server that sets SO_REUSEADDR, as flexdist's and torchrun's do. It stays
// bound until the test program ends, so the kernel gives it to nobody else.
inline int free_port() {
  const int holder = checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  checked(bind(holder, reinterpret_cast<sockaddr*>(&address), size), "bind");
  const int on = 1;
  setsockopt(holder, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  getsockname(holder, reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin_port);
}

}  // namespace fd::test
