#include "run/reporter.hpp"

#include <cmath>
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
  // The signal may have ended the reader too, and the save matters more.
  if (!StopWatch::was_signalled()) throw std::runtime_error("can't write to standard output");
}

void warn(std::string_view message) {
  std::fputs(cat("flexdist: warning: ", message, "\n").c_str(), stderr);
}

}  // namespace fd::trainer
