#pragma once

#include "layout/worker.hpp"

namespace fd::trainer {

// Draws words from a model that predicts the next letter.
class Sampler {
 public:
  static constexpr int64_t kMostWords = 64;    // At once.
  static constexpr int64_t kMostLetters = 64;  // A poor model might never end a word.

  Sampler(Worker& worker, uint64_t seed, double temperature);

  // Collective. Words `first` onwards of the seed's sequence. None is empty.
  std::vector<std::string> draw(int64_t first, int64_t count);

 private:
  Worker& worker_;
  uint64_t key_;
  double temperature_;
};

}  // namespace fd::trainer
