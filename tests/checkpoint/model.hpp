// A small model that can be laid out over any mesh, and whose training has the same bits on all.
#pragma once

#include <flexdist/fd.hpp>
#include <functional>
#include <map>
#include <ostream>
#include <vector>

namespace fd::test {

struct Layout {
  int data = 1;
  int tensor = 1;
  int pipeline = 1;
  fd_sharding sharding = FD_SHARD_NONE;
  std::string compute = "cpu";

  [[nodiscard]] int ranks() const { return data * tensor * pipeline; }
};

std::ostream& operator<<(std::ostream& stream, const Layout& layout);

// Whole tensors in row-major order, as the ranks' threads piece them together.
using WholeState = std::map<std::string, std::map<int64_t, double>>;

class Model {
 public:
  // It trains with AdamW and keeps averages. `width` is a size of "1.weight".
  Model(fd_group* group, const Layout& layout, uint64_t seed, int64_t width = 10);

  // Makes the updates numbered `first` to `last`.
  void train(int first, int last);
  // Adds what this rank holds, replicas' copies included, and expects it to agree with the rest.
  void record(WholeState& whole) const;

  flexdist::Mesh mesh;
  flexdist::Params params;
  flexdist::Reducer reducer;
  flexdist::Optimizer optimizer;
  flexdist::CheckpointItems items;

 private:
  fd_mesh_point point_ = flexdist::sized<fd_mesh_point>();
  fd_stream* stream_ = nullptr;
};

// Runs `body` on every rank of the layout, and returns the state that the model is left in.
WholeState with_model(const Layout& layout, uint64_t seed,
                      const std::function<void(fd_group*, Model&)>& body);

}  // namespace fd::test
