#pragma once

#include "formats/formats.hpp"

namespace fd::trainer {

// Writes f32 arrays, one at a time, as numpy.savez does. The file appears at commit.
class NpzWriter {
 public:
  explicit NpzWriter(std::string path) : file_(std::move(path)) {}

  void add(const NamedShape& array, std::span<const float> values);
  void commit();

 private:
  AtomicFile file_;
  std::string directory_;
  uint64_t members_ = 0;
  uint64_t size_ = 0;
};

}  // namespace fd::trainer
