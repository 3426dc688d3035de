// One rank's replica of the model, and all that training it needs. Everything is allocated up
// front, and only a score waits for the device.
#pragma once

#include "data/feeder.hpp"
#include "model/stage.hpp"
#include "run/task.hpp"

namespace fd::trainer {

// Means over all ranks' samples.
struct Score {
  double loss = 0;
  double accuracy = 0;
  int64_t samples = 0;
};

// Every method is collective.
class Learner {
 public:
  Learner(fd_group* group, const Task& task, const Weights& weights);

  // One update from a whole batch, of which this rank takes its share.
  void step(const Samples& samples, const Selection& batch, double lr);

  // Of the steps since the last score.
  Score score();

  // Take the steps' score first.
  Score validate(const Samples& samples);

 private:
  // Adds to the totals, and leaves the scores' gradient times `scale` in `grad` unless it is null.
  void forward(const Samples& samples, const Selection& rows, double scale, const fd_tensor* grad);

  fd_group* group_;
  const Compute& compute_;
  int64_t most_rows_;
  Feeder feeder_;
  Stage stage_;
  Activations activations_;
  Buffer totals_;  // The summed loss, and how many were right.
  int64_t samples_ = 0;
  flexdist::Reducer reducer_;
  flexdist::Optimizer optimizer_;
};

}  // namespace fd::trainer
