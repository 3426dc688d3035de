#include "checkpoint/model.hpp"

#include "support/ranks.hpp"

namespace fd::test {
namespace {

using flexdist::check;
using flexdist::make;
using flexdist::sized;

struct Weight {
  const char* name;
  std::vector<int64_t> shape;
  int cut = -1;  // The dimension that tensor-parallel ranks divide.
  uint32_t flags = 0;
};

// Calls visit(place in the box's memory, row-major index in the whole tensor).
void for_each_element(const fd_tensor& box, const int64_t* offset, const int64_t* whole,
                      const std::function<void(int64_t, int64_t)>& visit) {
  for (int64_t element = 0; element < fd_tensor_count(&box); ++element) {
    int64_t place = 0;
    int64_t index = 0;
    int64_t rest = element;
    for (int64_t d = box.ndim - 1, stride = 1; d >= 0; stride *= whole[d--]) {
      place += rest % box.shape[d] * box.strides[d];
      index += (offset[d] + rest % box.shape[d]) * stride;
      rest /= box.shape[d];
    }
    visit(place, index);
  }
}

fd_tensor memory_of(fd_tensor dense) {
  dense.shape[0] = fd_tensor_count(&dense);
  dense.strides[0] = dense.ndim = 1;
  return dense;
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Layout& layout) {
  return stream << layout.data << "x" << layout.tensor << "x" << layout.pipeline << ", sharding "
                << layout.sharding << ", " << layout.compute;
}

Model::Model(fd_group* group, const Layout& layout, uint64_t seed, int64_t width) {
  const fd_mesh_shape shape{sizeof shape, layout.data, layout.tensor, layout.pipeline};
  mesh = make<flexdist::Mesh>(fd_mesh_new, group, &shape);
  check(fd_mesh_get(mesh.get(), nullptr, &point_));
  fd_group* replicas = nullptr;
  fd_device* device = nullptr;
  check(fd_mesh_group(mesh.get(), FD_AXIS_DATA, &replicas));
  check(fd_group_device(group, &device));
  stream_ = fd_device_default_stream(device);

  const fd_params_options options{sizeof options, seed, 512, layout.sharding};
  params = make<flexdist::Params>(fd_params_new, group, &options);
  for (const Weight& weight : {Weight{"0.weight", {6, 3, 2, 5}, 0}, Weight{"0.bias", {6}},
                               Weight{"1.weight", {7, width}, 1}, Weight{"1.gain", {}},
                               Weight{"2.table", {5, 9}, -1, FD_PARAM_FROZEN}}) {
    if ((weight.name[0] - '0') % layout.pipeline != point_.pipeline) continue;
    fd_param param{sizeof param, weight.name, FD_F32, static_cast<int32_t>(weight.shape.size())};
    std::copy(weight.shape.begin(), weight.shape.end(), param.shape);
    std::vector<int64_t> box = weight.shape;
    if (const int d = weight.cut; d >= 0) {
      param.box_offset[d] = box[d] * point_.tensor / layout.tensor;
      box[d] = box[d] * (point_.tensor + 1) / layout.tensor - param.box_offset[d];
      param.box_shape = box.data();
    }
    const int64_t channels_last[] = {30, 1, 15, 3};
    if (param.ndim == 4 && layout.data != 3) param.strides = channels_last;
    param.replicas = replicas;
    param.init = FD_INITIAL_NORMAL;
    param.init_b = 1;
    param.flags = weight.flags;
    check(fd_params_add(params.get(), &param, nullptr));
  }
  check(fd_params_commit(params.get()));
  reducer = make<flexdist::Reducer>(fd_reducer_new, params.get(), nullptr);
  auto adamw = sized<fd_optimizer_options>();
  adamw.kind = FD_OPTIMIZER_ADAMW;
  adamw.smoothing = 0.01;
  optimizer = make<flexdist::Optimizer>(fd_optimizer_new, params.get(), &adamw);
  items = make<flexdist::CheckpointItems>(fd_checkpoint_items_new);
  check(fd_checkpoint_items_add_params(items.get(), nullptr, params.get(), optimizer.get()));
  check(fd_checkpoint_items_add_group(items.get(), replicas));
}

void Model::train(int first, int last) {
  for (int step = first; step <= last; ++step) {
    check(fd_reducer_begin(reducer.get(), 1));
    for (int32_t index = fd_params_count(params.get()) - 1; index >= 0; --index) {
      auto param = sized<fd_param>();
      check(fd_params_get(params.get(), index, &param));
      if (param.grad == nullptr) continue;
      // One replica has all of the gradient, so that no sum rounds.
      std::vector<float> grad(fd_tensor_count(param.grad));
      for_each_element(*param.grad, param.box_offset, param.shape, [&](int64_t place, int64_t i) {
        if (point_.data == 0) grad[place] = static_cast<float>((i * 7 + step * 3) % 11) - 4.5F;
      });
      const fd_tensor in = flexdist::host_vector(grad);
      const fd_tensor out = memory_of(*param.grad);
      check(fd_reducer_gather(reducer.get(), index, stream_));
      check(fd_copy(stream_, &in, &out));
      check(fd_reducer_ready(reducer.get(), index, stream_));
    }
    check(fd_reducer_finish(reducer.get(), stream_));
    check(fd_optimizer_step(optimizer.get(), 0.1, stream_));
  }
}

void Model::record(WholeState& whole) const {
  static std::mutex mutex;
  const auto note = [&](const char* name, int64_t index, double value) {
    const std::lock_guard lock(mutex);
    EXPECT_EQ(whole[name].try_emplace(index, value).first->second, value) << name << " " << index;
  };
  const auto state = make<flexdist::State>(fd_state_new, params.get(), optimizer.get());
  for (int32_t index = 0; index < fd_state_count(state.get()); ++index) {
    auto piece = sized<fd_state_piece>();
    check(fd_state_get(state.get(), index, &piece));
    std::vector<double> values(fd_tensor_count(&piece.data));
    const fd_tensor out = fd_host_tensor(values.data(), piece.data.ndim, piece.data.shape, FD_F64);
    check(fd_state_read(state.get(), index, &out, stream_));
    for_each_element(out, piece.box_offset, piece.shape,
                     [&](int64_t place, int64_t i) { note(piece.name, i, values[place]); });
  }
  for (int32_t index = 0; index < fd_params_count(params.get()); ++index) {
    auto param = sized<fd_param>();
    check(fd_params_get(params.get(), index, &param));
    check(fd_params_gather(params.get(), index, stream_));
    std::vector<float> values(fd_tensor_count(param.value));
    const fd_tensor in = memory_of(*param.value);
    const fd_tensor out = flexdist::host_vector(values);
    check(fd_copy(stream_, &in, &out));
    for_each_element(*param.value, param.box_offset, param.shape,
                     [&](int64_t place, int64_t i) { note(param.name, i, values[place]); });
  }
  check(fd_stream_synchronize(stream_));
}

WholeState with_model(const Layout& layout, uint64_t seed,
                      const std::function<void(fd_group*, Model&)>& body) {
  WholeState whole;
  run_ranks(layout.ranks(), {"FD_COMPUTE=" + layout.compute, "FD_THREADS=1"}, [&](fd_group* group) {
    Model model(group, layout, seed);
    body(group, model);
    model.record(whole);
  });
  return whole;
}

}  // namespace fd::test
