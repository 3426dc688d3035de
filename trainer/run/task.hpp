#pragma once

#include "data/batches.hpp"
#include "model/architecture.hpp"
#include "run/settings.hpp"

namespace fd::trainer {

// The settings, with the data that they name and all that follows from both. It needs no device and
// no other rank.
struct Task {
  // Refuses data that can't be read, or that doesn't fit the model.
  static Task load(const Settings& settings);

  // After this many steps.
  [[nodiscard]] bool validates_after(int64_t step) const;
  [[nodiscard]] bool reports_after(int64_t step) const;
  // What all ranks must agree on.
  [[nodiscard]] std::vector<std::string> fingerprint() const;

  Settings settings;
  Dataset data;
  Architecture model;
  Batches batches;
  int64_t steps;
  int64_t report_every;
};

inline const char* optimizer_name(fd_optimizer_kind kind) {
  return kind == FD_OPTIMIZER_SGD ? "sgd" : "adamw";
}

}  // namespace fd::trainer
