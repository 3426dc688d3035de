#include "run/reporter.hpp"

#include <cmath>
#include <csignal>
#include <cstdio>

namespace fd::trainer {

void Progress::advance(int64_t new_step, const Score& score, double all_seconds) {
  step = new_step;
  samples += score.samples;
  seconds = all_seconds;
  skipped += score.skipped;
  if (unreported.samples == 0 || !std::isfinite(unreported.loss)) {
    unreported = score;
  } else if (std::isfinite(score.loss)) {
    unreported.samples += score.samples;
    const double share =
        static_cast<double>(score.samples) / static_cast<double>(unreported.samples);
    unreported.loss += share * (score.loss - unreported.loss);
    unreported.accuracy += share * (score.accuracy - unreported.accuracy);
  }
}

void print_now(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) {
    return;
  }
  // The save matters more than the output, and a signal may have ended the reader too.
  if (StopWatch::was_signalled()) return;
  if (!StopWatch::ask_to_stop(SIGPIPE)) throw std::runtime_error("can't write to standard output");
  warn("can't write to standard output, so the run is saved and stopped");
}

void warn(std::string_view message) {
  std::fputs(cat("flexdist: warning: ", message, "\n").c_str(), stderr);
}

}  // namespace fd::trainer
