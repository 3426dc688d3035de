#include "model/stage.hpp"

#include <algorithm>

namespace fd::trainer {
namespace {

// Images keep the layout that a convolution gave them until something flattens them.
bool has_conv_layout(const Architecture& model, size_t layer) {
  const auto is_conv = [](const PlannedLayer& plan) {
    return plan.spec.kind == LayerKind::kConv2d;
  };
  const auto before = std::span(model.layers).first(layer);
  return model.layers[layer].input.size() == 3 &&
         std::any_of(before.begin(), before.end(), is_conv);
}

fd_tensor placed(const Compute& compute, const Placement& placement, int64_t rows, void* data) {
  const Shape shape = batch_of(rows, placement.shape);
  fd_tensor tensor = fd_device_tensor(compute.device, data, static_cast<int32_t>(shape.size()),
                                      shape.data(), FD_F32);
  if (placement.channels_last) std::ranges::copy(channels_last_strides(shape), tensor.strides);
  return tensor;
}

}  // namespace

Stage::Stage(const Architecture& model, const Weights& weights, size_t first, size_t end)
    : input_{model.layers[first].input,
             weights.compute().channels_last() && has_conv_layout(model, first)} {
  const auto latest = [&] { return layers_.empty() ? input_ : layers_.back()->output(); };
  for (size_t i = first; i < end; ++i) {
    const PlannedLayer& plan = model.layers[i];
    if (plan.spec.kind == LayerKind::kFc && plan.input.size() > 1) {
      layers_.push_back(make_flatten(latest()));
    }
    Surroundings around{latest(), weights.compute().channels_last()};
    if (i > first) around.before = model.layers[i - 1].spec.kind;
    if (i + 1 < end) around.after = model.layers[i + 1].spec.kind;
    layers_.push_back(make_layer(plan, weights.of_layer(i), around));
  }

  const auto is_trained = [](const PlannedLayer& plan) { return !plan.parameters.empty(); };
  if (std::ranges::any_of(std::span(model.layers).first(first), is_trained)) return;
  for (const auto& layer : layers_) {
    ++first_grad_edge_;
    if (!layer->parameters().empty()) break;
  }
}

void Stage::forward(fd_stream* stream, const fd_tensor& input, Activations& activations) const {
  activations.bind(input);
  const auto& edges = activations.edges_;
  for (size_t i = 0; i < layers_.size(); ++i) layers_[i]->forward(stream, edges[i], edges[i + 1]);
}

void Stage::backward(fd_stream* stream, const Activations& activations, fd_nn_flags flags,
                     fd_reducer* reducer) const {
  const auto& edges = activations.edges_;
  for (size_t i = layers_.size(); i-- > 0;) {
    // Weights first, so that their reduction overlaps this layer's input gradient too.
    weight_grad(i, stream, activations, flags, reducer);
    if (i >= first_grad_edge_) layers_[i]->input_grad(stream, edges[i], edges[i + 1]);
  }
}

void Stage::input_grads(fd_stream* stream, const Activations& activations) const {
  const auto& edges = activations.edges_;
  for (size_t i = layers_.size(); i-- > first_grad_edge_;) {
    layers_[i]->input_grad(stream, edges[i], edges[i + 1]);
  }
}

void Stage::weight_grads(fd_stream* stream, const Activations& activations, fd_nn_flags flags,
                         fd_reducer* reducer) const {
  for (size_t i = layers_.size(); i-- > 0;) weight_grad(i, stream, activations, flags, reducer);
}

void Stage::weight_grad(size_t layer, fd_stream* stream, const Activations& activations,
                        fd_nn_flags flags, fd_reducer* reducer) const {
  const auto& edges = activations.edges_;
  layers_[layer]->weight_grad(stream, edges[layer], edges[layer + 1], flags);
  if (reducer == nullptr) return;
  for (const Parameter& parameter : layers_[layer]->parameters()) {
    check(fd_reducer_ready(reducer, parameter.index, stream));
  }
}

Activations::Activations(const Compute& compute, const Stage& stage, int64_t most_rows, Use use)
    : most_rows_(most_rows) {
  const auto allocate = [&](const Placement& placement) {
    return memory_.emplace_back(compute, batch_of(most_rows, placement.shape)).tensor().data;
  };
  void* value = nullptr;
  void* grad = nullptr;
  for (size_t i = 0; i <= stage.layers_.size(); ++i) {
    const Placement& placement = i == 0 ? stage.input_ : stage.layers_[i - 1]->output();
    if (i > 0 && !placement.in_place) value = allocate(placement);
    if (value == nullptr) borrowed_edges_ = i + 1;
    const bool needs_grad = use == Use::kTraining && i >= stage.first_grad_edge_;
    if (needs_grad && (!placement.in_place || grad == nullptr)) grad = allocate(placement);
    edges_.push_back({placed(compute, placement, most_rows, value),
                      placed(compute, placement, most_rows, grad)});
  }
}

void Activations::bind(const fd_tensor& input) {
  const int64_t rows = input.shape[0];
  if (rows > most_rows_) throw std::logic_error("a batch is larger than its activations");
  for (Edge& edge : edges_) edge.value.shape[0] = edge.grad.shape[0] = rows;
  for (Edge& edge : std::span(edges_).first(borrowed_edges_)) edge.value.data = input.data;
  edges_[0].value.dtype = input.dtype;
}

}  // namespace fd::trainer
