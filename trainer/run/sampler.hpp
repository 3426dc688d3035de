#pragma once

#include "data/feeder.hpp"
#include "model/stage.hpp"

namespace fd::trainer {

// Draws words from a model that predicts the next letter.
class Sampler {
 public:
  static constexpr int64_t kMostWords = 64;    // At once.
  static constexpr int64_t kMostLetters = 64;  // A poor model might never end a word.

  Sampler(const Architecture& model, const Weights& weights, uint64_t seed, double temperature);

  // Words `first` onwards of the seed's sequence. None is empty.
  std::vector<std::string> draw(int64_t first, int64_t count);

 private:
  const Compute& compute_;
  int64_t classes_;
  uint64_t key_;
  double temperature_;
  Feeder feeder_;
  Stage stage_;
  Activations activations_;
};

}  // namespace fd::trainer
