// Small files in each format, made in memory, and ways to run and judge `flexdist train`.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <flexdist/fd.hpp>

#include "formats/formats.hpp"
#include "support/process.hpp"

namespace fd::test {

using namespace fd::trainer;  // NOLINT(google-build-using-namespace)
using testing::ElementsAre;
using testing::HasSubstr;

template <class T>
std::string raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// The message of the InputError that `work` throws.
std::string refusal(const std::function<void()>& work);

std::vector<float> floats(const Array& array);
// In [-1, 1).
std::vector<float> noise(int64_t count, uint64_t key);

struct TestTensor {
  std::string name;
  Shape shape;
  std::vector<float> values;
};

std::string safetensors_file(const std::vector<TestTensor>& tensors);
std::string idx_file(const Shape& shape, const std::string& elements, char type = 0x08);
std::string gzipped(const std::string& bytes);
std::string npy_file(const std::string& header, const std::string& elements);
// A zip archive of one member. It claims `size` bytes for it, if that is given.
std::string zip_file(const std::string& name, const std::string& contents, bool deflate,
                     std::optional<uint32_t> size = {});

// Noise, with labels that go round `classes`.
std::string data_file(int64_t count, int64_t valid, const Shape& sample, int classes);

Outcome train(const Command& flags, const Env& env = {});
Command operator+(Command first, const Command& second);
Command words_of(std::string_view text);

// The value at a JSON pointer in the last line of `out`, as JSON or as a number.
std::string summary_text(const std::string& out, const std::string& pointer);
double summary_number(const std::string& out, const std::string& pointer);

// The largest relative L2 error among the tensors of two folders' models.
double model_distance(const std::string& folder, const std::string& reference);

flexdist::Group group_of_one(const std::string& compute);
bool has_plugin(const std::string& kind, const std::string& name);
int occurrences(const std::string& text, const std::string& part);

}  // namespace fd::test
