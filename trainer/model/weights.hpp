// A model's parameters on the device, and in files.
#pragma once

#include "model/architecture.hpp"
#include "util/device.hpp"

namespace fd::trainer {

// Its storage is the parameter set's, in whichever layout the kernels like.
struct Parameter {
  std::string name;
  int32_t index;  // In the parameter set.
  fd_tensor value;
  fd_tensor grad;
};

// How a file's tensors matched the model's.
struct LoadReport {
  std::vector<std::string> missing;  // They keep their values.
  std::vector<std::string> unused;
};

class Weights {
 public:
  // Collective. Values start from PyTorch's distributions, and depend on the seed alone.
  Weights(fd_group* group, const Compute& compute, const Architecture& model, uint64_t seed);

  [[nodiscard]] const Compute& compute() const { return compute_; }
  [[nodiscard]] fd_params* set() const { return set_.get(); }
  // In the order of torch.nn.Sequential.
  [[nodiscard]] std::span<const Parameter> all() const { return parameters_; }
  [[nodiscard]] std::span<const Parameter> of_layer(size_t layer) const {
    return all().subspan(starts_[layer], starts_[layer + 1] - starts_[layer]);
  }

  // Neither is collective, and neither lets a value through that is not finite.
  LoadReport load(const Archive& archive);
  void save(const std::string& path, const std::map<std::string, std::string>& metadata) const;

 private:
  const Compute& compute_;
  flexdist::Params set_;
  std::vector<Parameter> parameters_;
  std::vector<size_t> starts_{0};  // Of each layer's parameters, and then their end.
};

}  // namespace fd::trainer
