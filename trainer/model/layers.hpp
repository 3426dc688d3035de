// The arithmetic of each kind of layer. A layer holds no activations, so it can serve any number of
// batches at once, and its three steps can run apart.
#pragma once

#include "model/weights.hpp"

namespace fd::trainer {

// A batch between two layers, and the loss's gradient for it, in the same layout.
struct Edge {
  fd_tensor value;
  fd_tensor grad;
};

// Where and how a layer's output lies.
struct Placement {
  Shape shape;  // Of one sample.
  bool channels_last = false;
  bool in_place = false;  // It is the input's memory, and so is its gradient.
};

class Layer {
 public:
  Layer(Placement output, std::span<const Parameter> parameters)
      : output_(std::move(output)), parameters_(parameters) {}
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  // Writes out.value.
  virtual void forward(fd_stream* stream, const Edge& in, const Edge& out) const = 0;
  // Writes in.grad.
  virtual void input_grad(fd_stream* /*stream*/, const Edge& /*in*/, const Edge& /*out*/) const {}
  // Writes the parameters' gradients, or adds to them with FD_NN_ACCUMULATE.
  virtual void weight_grad(fd_stream* /*stream*/, const Edge& /*in*/, const Edge& /*out*/,
                           fd_nn_flags /*flags*/) const {}

  [[nodiscard]] const Placement& output() const { return output_; }
  [[nodiscard]] std::span<const Parameter> parameters() const { return parameters_; }

 private:
  Placement output_;
  std::span<const Parameter> parameters_;
};

// What decides a layer's kernels, besides the layer itself.
struct Surroundings {
  Placement input;
  bool channels_last = false;  // Whether a convolution should put them last.
  std::optional<LayerKind> before;
  std::optional<LayerKind> after;
};

// An fc layer's input must be flat.
std::unique_ptr<Layer> make_layer(const PlannedLayer& plan, std::span<const Parameter> parameters,
                                  const Surroundings& around);
std::unique_ptr<Layer> make_flatten(const Placement& input);

}  // namespace fd::trainer
