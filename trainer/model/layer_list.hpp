// Layer lists such as "conv2d 3 3 32 pad=1, relu, fc 10".
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fd::trainer {

enum class LayerKind : uint8_t { kEmbedding, kConv2d, kMaxPool, kFc, kRelu, kFlatten };

struct LayerSpec {
  LayerKind kind = LayerKind::kRelu;
  std::vector<int64_t> sizes;  // In the order that they are written.
  int32_t stride = 1;
  int32_t pad = 0;
  bool bias = true;
};

using LayerList = std::vector<LayerSpec>;

LayerList parse_layers(std::string_view text);

// A layer's one spelling, which parses back to it.
std::string layer_text(const LayerSpec& layer);

}  // namespace fd::trainer
