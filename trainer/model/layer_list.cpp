#include "model/layer_list.hpp"

#include "util/text.hpp"

namespace fd::trainer {
namespace {

constexpr size_t kMostLayers = 10'000;

struct LayerSyntax {
  std::string_view name;
  size_t sizes;
  std::string_view usage;
};

// In the order of LayerKind.
constexpr LayerSyntax kLayerSyntax[] = {
    {"embedding", 2, "embedding VOCAB WIDTH"},
    {"conv2d", 3, "conv2d KH KW OUT [stride=S] [pad=P] [nobias]"},
    {"maxpool", 1, "maxpool K"},
    {"fc", 1, "fc OUT [nobias]"},
    {"relu", 0, "relu"},
    {"flatten", 0, "flatten"}};

const LayerSyntax& syntax_of(LayerKind kind) { return kLayerSyntax[static_cast<size_t>(kind)]; }

LayerKind layer_kind(std::string_view name) {
  std::vector<std::string> known;
  for (const LayerSyntax& syntax : kLayerSyntax) {
    if (syntax.name == name) return static_cast<LayerKind>(known.size());
    known.emplace_back(syntax.name);
  }
  refuse("unknown layer ", in_quotes(name), "; the layers are ", join(known));
}

LayerSpec parse_layer(std::string_view text) {
  std::string spaced;  // So that "pad=1" and "pad = 1" have the same words.
  for (const char c : lowered(with_plain_spaces(text)))
    spaced += c == '=' ? " = " : std::string(1, c);
  const std::vector<std::string_view> words = split(spaced, " ");

  LayerSpec layer{layer_kind(words.at(0))};
  const LayerSyntax& syntax = syntax_of(layer.kind);
  const bool conv = layer.kind == LayerKind::kConv2d;
  const auto size = [](std::string_view word, int least) {
    return static_cast<int32_t>(parse_integer(word, least, INT32_MAX));
  };
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string_view word = words[i];
    const bool has_value = i + 2 < words.size() && words[i + 1] == "=";
    if (word == "nobias" && (conv || layer.kind == LayerKind::kFc)) {
      layer.bias = false;
    } else if (conv && has_value && (word == "stride" || word == "pad")) {
      i += 2;
      (word == "pad" ? layer.pad : layer.stride) = size(words[i], word == "pad" ? 0 : 1);
    } else if (layer.sizes.size() < syntax.sizes && (word[0] < 'a' || word[0] > 'z')) {
      layer.sizes.push_back(size(word, 1));
    } else {
      refuse(in_quotes(word), " does not belong here; write '", syntax.usage,
             "', with commas between layers");
    }
  }
  if (layer.sizes.size() != syntax.sizes) refuse("a size is missing; write '", syntax.usage, "'");
  return layer;
}

}  // namespace

LayerList parse_layers(std::string_view text) {
  LayerList layers;
  for (const std::string_view piece : split(text, ",")) {
    if (layers.size() == kMostLayers) refuse("a model has at most ", kMostLayers, " layers");
    layers.push_back(within(cat("layer ", layers.size(), " (", in_quotes(piece), ")"),
                            [&] { return parse_layer(piece); }));
  }
  if (layers.empty()) refuse("the list has no layers; write one such as 'fc 64, relu, fc 10'");
  return layers;
}

std::string layer_text(const LayerSpec& layer) {
  std::string text(syntax_of(layer.kind).name);
  for (const int64_t size : layer.sizes) text += cat(" ", size);
  if (layer.stride != 1) text += cat(" stride=", layer.stride);
  if (layer.pad != 0) text += cat(" pad=", layer.pad);
  return layer.bias ? text : text + " nobias";
}

}  // namespace fd::trainer
