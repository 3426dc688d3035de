#include "pipeline/chain.hpp"

#include <cmath>

namespace fd::test {
namespace {

constexpr int64_t kMostRows = 3;
constexpr int64_t kSkipWidth = 2;  // The leading columns of each x that the skip adds up.
constexpr double kRate = 0.05;

int64_t rows_of(int step, int pipeline, int micro_batch) {
  return (3 * micro_batch + micro_batch / 4 + step + pipeline + 1) % (kMostRows + 1);
}

Numbers wave(int64_t count, double seed, double height) {
  Numbers numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = height * std::sin(seed + 1.7 * i + 0.3 * i * i);
  return numbers;
}

Numbers samples_of(int step, int pipeline, int micro_batch, int64_t width) {
  return wave(rows_of(step, pipeline, micro_batch) * width, step + 7 * pipeline + 13 * micro_batch,
              1);
}

// The same model in doubles, a sample at a time.
struct OneProcess {
  explicit OneProcess(const Shape& model) : widths(model) {
    for (size_t s = 0; s + 1 < widths.size(); ++s) {
      weights.push_back(wave(widths[s] * widths[s + 1], s, 0.2));
      for (int64_t i = 0; i < kSkipWidth; ++i) weights[s][i * widths[s + 1] + i] += 0.7;
    }
  }

  // Adds the sample's gradients, and returns its loss.
  double learn(const double* sample, std::vector<Numbers>& grads) const {
    std::vector<Numbers> x{Numbers(sample, sample + widths[0])};
    Numbers skip(kSkipWidth);
    for (size_t s = 0; s < weights.size(); ++s) {
      const int64_t out = widths[s + 1];
      x.emplace_back(out);
      for (size_t i = 0; i < weights[s].size(); ++i)
        x[s + 1][i % out] += x[s][i / out] * weights[s][i];
      for (int64_t i = 0; i < kSkipWidth; ++i) skip[i] += x[s + 1][i] / weights.size();
    }
    Numbers dy(widths.back());
    for (size_t s = weights.size(); s-- > 0;) {
      const int64_t out = widths[s + 1];
      for (int64_t i = 0; i < kSkipWidth; ++i) dy[i] += skip[i] / weights.size();
      Numbers dx(widths[s]);
      for (size_t i = 0; i < weights[s].size(); ++i) {
        grads[s][i] += x[s][i / out] * dy[i % out];
        dx[i / out] += weights[s][i] * dy[i % out];
      }
      dy = dx;
    }
    return (skip[0] * skip[0] + skip[1] * skip[1]) / 2;
  }

  // Returns each pipeline's summed loss.
  Numbers step(int number, int pipelines, int micro_batches, double scale) {
    std::vector<Numbers> grads;
    for (const Numbers& weight : weights) grads.emplace_back(weight.size());
    Numbers losses(pipelines);
    for (int i = 0; i < pipelines * micro_batches; ++i) {
      const Numbers samples = samples_of(number, i % pipelines, i / pipelines, widths[0]);
      for (size_t at = 0; at < samples.size(); at += widths[0]) {
        losses[i % pipelines] += learn(&samples[at], grads);
      }
    }
    for (size_t s = 0; s < weights.size(); ++s) {
      for (size_t i = 0; i < weights[s].size(); ++i) weights[s][i] -= kRate * scale * grads[s][i];
    }
    return losses;
  }

  Shape widths;
  std::vector<Numbers> weights;
};

fd_tensor part_of(const fd_tensor& tensor, int dim, int64_t start, int64_t length) {
  fd_tensor view;
  check(fd_tensor_slice(&tensor, dim, start, length, &view));
  return view;
}

fd_tensor transposed(fd_tensor matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
  return matrix;
}

// One rank's copy of a stage. Its activations lie by slot, so a wrong slot gives wrong numbers.
class ChainStage {
 public:
  ChainStage(Rig& rig, const fd_schedule_stage& info, const Shape& widths, bool caller_results)
      : rig_(rig),
        share_(1.0 / static_cast<double>(widths.size() - 1)),
        caller_results_(caller_results) {
    const int64_t in = widths[info.stage];
    const int64_t out = widths[info.stage + 1];
    for (int slot = 0; slot < info.slots; ++slot) {
      slots_.push_back({rig.tensor({kMostRows, in}), rig.tensor({kMostRows, out}),
                        rig.tensor({kMostRows, kSkipWidth}), rig.tensor({kMostRows, in + 1}),
                        rig.gapped({kMostRows, kSkipWidth}), rig.tensor({kMostRows}, FD_I32),
                        rig.tensor({kMostRows, out})});
    }
  }

  // `totals` are twice the loss, and the sum of the squares of the tags that reach the end.
  void forward(const fd_stage_work& work, const fd_param& weight, const Numbers& samples) {
    const Slot own = slot_of(work);
    const bool first = work.input_count == 0;
    if (first && work.size > 0) rig_.put(own.x, samples);
    const bool sends = work.output_count > 0;
    const fd_tensor results[] = {own.y, own.skip, own.tags};
    if (sends && caller_results_) std::copy_n(results, 3, work.outputs);
    const fd_tensor* out = sends ? work.outputs : results;
    check(fd_gemm(work.stream, first ? &own.x : work.inputs, weight.value, nullptr, out, 0));
    const fd_tensor added = part_of(out[0], 1, 0, kSkipWidth);
    check(fd_axpby(work.stream, share_, &added, 1, first ? nullptr : &work.inputs[1], &out[1]));
    check(first ? fd_fill(work.stream, work.micro_batch + 1, &out[2])
                : fd_copy(work.stream, &work.inputs[2], &out[2]));
    if (sends || work.size == 0) return;
    add_squares(work, own.skip, 0);
    fd_tensor as_floats = own.tags;
    as_floats.data = own.dy.data;
    as_floats.dtype = FD_F32;
    check(fd_copy(work.stream, &own.tags, &as_floats));
    add_squares(work, as_floats, 1);
  }

  void input_grad(const fd_stage_work& work, const fd_param& weight) {
    const Slot own = slot_of(work);
    const bool last = work.output_count == 0;
    const fd_tensor& dskip = last ? own.skip : work.output_grads[1];
    check(last ? fd_fill(work.stream, 0, &own.dy)
               : fd_copy(work.stream, work.output_grads, &own.dy));
    const fd_tensor added = part_of(own.dy, 1, 0, kSkipWidth);
    check(fd_axpby(work.stream, share_, &dskip, 1, &added, &added));
    if (work.input_count == 0) return;
    EXPECT_EQ(fd_tensor_count(&work.input_grads[2]), 0);
    if (caller_results_) {
      work.input_grads[0] = part_of(own.dx, 1, 0, own.x.shape[1]);
      work.input_grads[1] = own.dskip;
    }
    const fd_tensor back = transposed(*weight.value);
    check(fd_gemm(work.stream, &own.dy, &back, nullptr, work.input_grads, 0));
    check(fd_copy(work.stream, &dskip, &work.input_grads[1]));
  }

  void weight_grad(const fd_stage_work& work, const fd_param& weight) {
    const Slot own = slot_of(work);
    const fd_tensor x = transposed(work.input_count == 0 ? own.x : work.inputs[0]);
    const bool first = (work.flags & FD_WORK_FIRST_WEIGHT_GRAD) != 0;
    check(fd_gemm(work.stream, &x, &own.dy, nullptr, weight.grad, first ? 0 : FD_NN_ACCUMULATE));
    if (work.reducer != nullptr)
      check(fd_reducer_ready(work.reducer, work.stage_index, work.stream));
  }

 private:
  struct Slot {
    fd_tensor x, y, skip, dx, dskip, tags, dy;
  };

  [[nodiscard]] Slot slot_of(const fd_stage_work& work) const {
    Slot slot = slots_.at(work.slot);
    for (fd_tensor* tensor :
         {&slot.x, &slot.y, &slot.skip, &slot.dx, &slot.dskip, &slot.tags, &slot.dy}) {
      *tensor = part_of(*tensor, 0, 0, work.size);
    }
    return slot;
  }

  // Adds the squares of a contiguous tensor's elements to a total.
  static void add_squares(const fd_stage_work& work, fd_tensor row, int total) {
    row.shape[1] = row.strides[0] = fd_tensor_count(&row);
    row.shape[0] = row.strides[1] = 1;
    row.ndim = 2;
    const fd_tensor column = transposed(row);
    const fd_tensor sum = part_of(*work.totals, 0, total, 1);
    check(fd_gemm(work.stream, &row, &column, nullptr, &sum, FD_NN_ACCUMULATE));
  }

  Rig& rig_;
  double share_;
  bool caller_results_;
  std::vector<Slot> slots_;
};

struct ChainRank {
  static fd_status compute(void* user, const fd_stage_work* work) {
    auto& self = *static_cast<ChainRank*>(user);
    ChainStage& stage = self.stages.at(work->stage_index);
    const fd_param weight = stored(self.params, work->stage_index);
    if (work->kind == FD_ACTION_FORWARD) {
      stage.forward(*work, weight,
                    samples_of(self.step, self.pipeline, work->micro_batch, self.width));
    } else {
      if (work->kind != FD_ACTION_WEIGHT_GRAD) stage.input_grad(*work, weight);
      if (work->kind != FD_ACTION_INPUT_GRAD) stage.weight_grad(*work, weight);
    }
    return FD_OK;
  }

  int pipeline;
  int64_t width;
  int step = 0;
  flexdist::Params params;
  std::vector<ChainStage> stages;
};

flexdist::Pipeline chain_pipeline(fd_group* group, const flexdist::Schedule& schedule,
                                  ChainRank& rank, const Shape& widths,
                                  const ChainOptions& chosen) {
  const fd_stage_fn half = chosen.callbacks == Callbacks::kWhole ? nullptr : ChainRank::compute;
  const fd_stage_fn whole = chosen.callbacks == Callbacks::kHalves ? nullptr : ChainRank::compute;
  const uint32_t flags = chosen.caller_results ? FD_PIPELINE_CALLER_RESULTS : 0;
  const fd_pipeline_options options{sizeof options, &rank, ChainRank::compute, half,
                                    half,           whole, kMostRows,          flags};
  auto pipeline = make<flexdist::Pipeline>(fd_pipeline_new, group, schedule.get(), &options);
  for (int s = 0; s + 2 < std::ssize(widths); ++s) {
    const fd_boundary_tensor tensors[] = {
        {sizeof tensors[0], s, FD_F32, 2, 0, {FD_MICRO_BATCH_SIZE, widths[s + 1]}},
        {sizeof tensors[0], s, FD_F32, 2, 0, {FD_MICRO_BATCH_SIZE, kSkipWidth}},
        {sizeof tensors[0], s, FD_I32, 1, 0, {FD_MICRO_BATCH_SIZE}}};
    for (const fd_boundary_tensor& tensor : tensors)
      check(fd_pipeline_add(pipeline.get(), &tensor));
  }
  check(fd_pipeline_commit(pipeline.get()));
  return pipeline;
}

void expect_same_bits_in_all(fd_group* replicas, const Numbers& mine) {
  Numbers first = mine;
  const fd_tensor tensor = flexdist::host_vector(first);
  check(fd_broadcast(replicas, &tensor, 0, nullptr));
  EXPECT_EQ(mine, first);
}

}  // namespace

void expect_training_of_one_process(fd_group* group, const flexdist::Schedule& schedule,
                                    const ChainOptions& options) {
  const fd_schedule_info info = info_of(schedule);
  const Shape widths = options.widths.empty() ? Shape(info.stages + 1, kSkipWidth) : options.widths;
  OneProcess reference(widths);
  Rig rig(group, Where::kCpu);
  fd_mesh_shape shape{.struct_size = sizeof shape, .pipeline = info.ranks};
  auto point = sized<fd_mesh_point>();
  const auto mesh = make<flexdist::Mesh>(fd_mesh_new, group, &shape);
  check(fd_mesh_get(mesh.get(), &shape, &point));
  fd_group* line = nullptr;
  fd_group* replicas = nullptr;
  check(fd_mesh_group(mesh.get(), FD_AXIS_PIPELINE, &line));
  check(fd_mesh_group(mesh.get(), info.replicas, &replicas));

  ChainRank rank{point.data, widths[0]};
  const fd_params_options one_by_one{
      .struct_size = sizeof one_by_one, .bucket_bytes = 1, .sharding = options.sharding};
  rank.params = make<flexdist::Params>(fd_params_new, group, &one_by_one);
  std::vector<int> held;
  for (int index = 0; index < rank_info(schedule, point.pipeline).stages; ++index) {
    const fd_schedule_stage stage = stage_info(schedule, point.pipeline, index);
    const std::string name = std::to_string(stage.stage);
    fd_param weight = param_of(name.c_str(), {widths[stage.stage], widths[stage.stage + 1]});
    weight.replicas = replicas;
    check(fd_params_add(rank.params.get(), &weight, nullptr));
    rank.stages.emplace_back(rig, stage, widths, options.caller_results);
    held.push_back(stage.stage);
  }
  check(fd_params_commit(rank.params.get()));
  for (int i = 0; i < std::ssize(held); ++i) {
    rig.put(*stored(rank.params, i).value, reference.weights[held[i]]);
  }
  const auto reducer = make<flexdist::Reducer>(fd_reducer_new, rank.params.get(), nullptr);
  const auto optimizer = make<flexdist::Optimizer>(fd_optimizer_new, rank.params.get(), nullptr);
  const auto pipeline = chain_pipeline(line, schedule, rank, widths, options);

  // Nothing waits for the device until the end.
  std::vector<std::pair<fd_tensor, Numbers>> totals;
  for (; rank.step < options.steps; ++rank.step) {
    Shape sizes;
    double tags = 0;
    for (int i = 0; i < info.micro_batches; ++i) {
      sizes.push_back(rows_of(rank.step, point.data, i));
      tags += static_cast<double>(sizes.back() * (i + 1) * (i + 1));
    }
    const double scale = 1.0 / (shape.data * info.micro_batches);
    const double loss =
        reference.step(rank.step, shape.data, info.micro_batches, scale)[point.data];
    for (const bool training : {false, true}) {
      totals.emplace_back(rig.filled({99, 99}), Numbers{2 * loss, tags});
      fd_tensor column = totals.back().first;
      column.ndim = 2, column.shape[1] = column.strides[1] = 1;
      const fd_pipeline_step step{sizeof step,
                                  sizes.data(),
                                  &column,
                                  training ? reducer.get() : nullptr,
                                  scale,
                                  rig.stream,
                                  training ? 0U : uint32_t{FD_STEP_FORWARD_ONLY}};
      check(fd_pipeline_run(pipeline.get(), &step));
    }
    check(fd_optimizer_step(optimizer.get(), kRate, rig.stream));
  }
  for (const auto& [tensor, expected] : totals) {
    const Numbers found = rig.get(tensor);
    EXPECT_NEAR(found[0], expected[0], 1e-4 * expected[0]);
    EXPECT_EQ(found[1], expected[1]);
  }
  for (int i = 0; i < std::ssize(held); ++i) {
    const Numbers weights = rig.get(*stored(rank.params, i).value);
    EXPECT_TRUE(near(weights, reference.weights[held[i]], 1e-5)) << "stage " << held[i];
    expect_same_bits_in_all(replicas, weights);
  }
  check(fd_stream_synchronize(rig.stream));
}

}  // namespace fd::test
