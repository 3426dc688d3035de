// What a run prints to standard output.
#pragma once

#include "run/learner.hpp"
#include "run/stop.hpp"

namespace fd::trainer {

struct Progress {
  int64_t step = 0;
  int64_t samples = 0;         // Since this job started.
  int64_t skipped = 0;         // Updates, likewise.
  double seconds = 0;          // In its steps, without reports, validation and saving.
  std::optional<Score> train;  // The latest report's: of the steps since the one before.
  std::optional<Score> valid;  // The latest.
  Score unreported;            // Of the steps since the latest report.

  // Moves on to `new_step`, over steps that had this score.
  void advance(int64_t new_step, const Score& score, double all_seconds);

  [[nodiscard]] double samples_per_second() const {
    return seconds > 0 ? static_cast<double>(samples) / seconds : 0;
  }
  [[nodiscard]] double seconds_left(const Task& task) const {
    return seconds * static_cast<double>(task.steps - step) /
           static_cast<double>(step - task.start.step);
  }
  // Counted from 1, of the latest step.
  [[nodiscard]] int64_t epoch(const Task& task) const {
    const Position next = task.position_after(step);
    return next.sample == 0 ? next.epoch : next.epoch + 1;
  }
};

struct Resumed {
  std::string path;  // The checkpoint's.
  int ranks = 0;     // How many saved it.
  Progress progress;
  std::vector<std::string> changes;  // In the settings and the data, since then.
};

struct Summary {
  Progress progress;
  std::optional<double> step_ms;
  double min_seconds = 0, mean_seconds = 0, max_seconds = 0;  // Over the ranks.
  std::optional<Stop> stop;                                   // If the run is unfinished.
  std::string checkpoint_path;                                // Empty if there is none.
  std::string model_path;                                     // Empty if it was not saved.
  std::vector<std::string> words;
};

// This one prints nothing, as suits every rank but one.
class Reporter {
 public:
  Reporter() = default;
  Reporter(const Reporter&) = delete;
  Reporter& operator=(const Reporter&) = delete;
  virtual ~Reporter() = default;

  virtual void started(const fd_config& /*ranks*/, const fd_device_info& /*device*/,
                       const Layout& /*layout*/) {}
  virtual void loaded(const LoadReport& /*report*/) {}
  virtual void resumed(const Resumed& /*resumed*/) {}
  virtual void progressed(const Progress& /*progress*/) {}
  virtual void validated(const Progress& /*progress*/, const Score& /*score*/) {}
  virtual void saved(const Progress& /*progress*/, const std::string& /*path*/) {}
  virtual void finished(const Summary& /*summary*/) {}
};

// On a terminal the progress line is redrawn in place.
std::unique_ptr<Reporter> text_reporter(const Task& task, bool terminal);
std::unique_ptr<Reporter> json_reporter(const Task& task);

// Flushed, so that a pipe's reader sees it now.
void print_now(std::string_view text);
// To standard error.
void warn(std::string_view message);

}  // namespace fd::trainer
