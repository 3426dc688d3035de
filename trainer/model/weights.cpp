#include "model/weights.hpp"

#include <algorithm>
#include <cmath>

namespace fd::trainer {
namespace {

void declare_parameter(fd_params* set, const PlannedLayer& layer, const NamedShape& parameter,
                       bool channels_last) {
  const Shape& shape = parameter.shape;
  auto param = flexdist::sized<fd_param>();
  param.name = parameter.name.c_str();
  param.ndim = static_cast<int32_t>(shape.size());
  std::copy(shape.begin(), shape.end(), param.shape);

  const Shape strides = channels_last && shape.size() == 4 ? channels_last_strides(shape) : Shape();
  if (!strides.empty()) param.strides = strides.data();

  if (layer.spec.kind == LayerKind::kEmbedding) {
    param.init = FD_INIT_NORMAL;
    param.init_b = 1;
  } else {
    const Shape& weight = layer.parameters[0].shape;
    const int64_t fan_in = element_count(weight) / weight[0];
    param.init = FD_INIT_UNIFORM;
    param.init_b = 1 / std::sqrt(static_cast<double>(fan_in));
    param.init_a = -param.init_b;
  }
  check(fd_params_add(set, &param, nullptr));
}

bool all_finite(std::span<const float> values) {
  return std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
}

}  // namespace

Weights::Weights(fd_group* group, const Compute& compute, const Architecture& model, uint64_t seed)
    : compute_(compute) {
  auto options = flexdist::sized<fd_params_options>();
  options.seed = seed;
  set_ = flexdist::make<flexdist::Params>(fd_params_new, group, &options);
  for (const PlannedLayer& layer : model.layers) {
    for (const NamedShape& parameter : layer.parameters) {
      declare_parameter(set(), layer, parameter, compute.channels_last());
    }
    starts_.push_back(starts_.back() + layer.parameters.size());
  }
  check(fd_params_commit(set()));

  for (int32_t index = 0; index < fd_params_count(set()); ++index) {
    auto param = flexdist::sized<fd_param>();
    check(fd_params_get(set(), index, &param));
    parameters_.push_back({param.name, index, *param.value, *param.grad});
  }
}

LoadReport Weights::load(const Archive& archive) {
  LoadReport report;
  auto left = archive.entries;
  for (const Parameter& parameter : parameters_) {
    if (left.erase(parameter.name) == 0) {
      report.missing.push_back(parameter.name);
      continue;
    }
    const Array array = archive.get(parameter.name);
    if (array.shape != shape_of(parameter.value)) {
      refuse("tensor '", parameter.name, "' has the shape ", shape_text(array.shape),
             ", but the model's is ", shape_text(shape_of(parameter.value)));
    }
    std::vector<float> values(element_count(array.shape));
    array.read(0, std::ssize(values), values.data());
    if (!all_finite(values)) refuse("tensor '", parameter.name, "' holds NaN or infinity");
    upload(compute_, values, parameter.value);
  }
  for (const auto& entry : left) report.unused.push_back(entry.first);
  return report;
}

void Weights::save(const std::string& path,
                   const std::map<std::string, std::string>& metadata) const {
  std::vector<NamedShape> tensors;
  for (const Parameter& parameter : parameters_) {
    tensors.push_back({parameter.name, shape_of(parameter.value)});
  }
  AtomicFile file(path);
  file.write(safetensors_header(tensors, metadata));
  for (const Parameter& parameter : parameters_) {
    std::vector<float> values(fd_tensor_count(&parameter.value));
    download(compute_, parameter.value, values);
    if (!all_finite(values)) {
      refuse("training has diverged: '", parameter.name,
             "' holds NaN or infinity, so nothing was saved; try a lower --lr");
    }
    file.write({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  }
  file.commit();
}

}  // namespace fd::trainer
