#include "layout/cuts.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fd::trainer {
namespace {

// Layers that stay in one stage.
struct Block {
  size_t first;
  double cost;
};

// Multiplications and elements written, for one sample.
double layer_cost(const PlannedLayer& layer, int tensor_ranks) {
  const auto outputs = static_cast<double>(element_count(layer.output));
  if (layer.spec.kind != LayerKind::kFc && layer.spec.kind != LayerKind::kConv2d) return outputs;
  const Shape& weight = layer.parameters[0].shape;
  const int64_t fan_in = element_count(weight) / weight[0];
  return outputs * static_cast<double>(fan_in) /
         (layer.spec.kind == LayerKind::kFc ? tensor_ranks : 1);
}

// A ReLU or a pooling is cheapest beside the layer that feeds it, so where there are enough layers
// with parameters, only those start a stage.
std::vector<Block> blocks_of(const Architecture& model, size_t stages, int tensor_ranks) {
  const auto is_trained = [](const PlannedLayer& layer) { return !layer.parameters.empty(); };
  const bool enough =
      std::cmp_greater_equal(std::ranges::count_if(model.layers, is_trained), stages);
  std::vector<Block> blocks;
  for (size_t i = 0; i < model.layers.size(); ++i) {
    if (i == 0 || !enough || (is_trained(model.layers[i]) && model.trains_before(i))) {
      blocks.push_back({i, 0});
    }
    blocks.back().cost += layer_cost(model.layers[i], tensor_ranks);
  }
  return blocks;
}

// Fills each stage up to the limit, leaving a block for each later one. With too low a limit there
// are more than `stages` stages.
std::vector<int64_t> split_within(const std::vector<Block>& blocks, size_t stages, double limit) {
  std::vector<int64_t> split;
  double cost = blocks[0].cost;
  for (size_t i = 1; i < blocks.size(); ++i) {
    cost += blocks[i].cost;
    if (cost <= limit && split.size() + blocks.size() - i >= stages) continue;
    split.push_back(static_cast<int64_t>(blocks[i].first));
    cost = blocks[i].cost;
  }
  return split;
}

std::vector<int64_t> balanced_split(const std::vector<Block>& blocks, size_t stages) {
  constexpr int kHalvings = 64;
  double low = std::ranges::max(blocks, {}, &Block::cost).cost;
  double high = 2 * low * static_cast<double>(blocks.size());
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = std::midpoint(low, high);
    (split_within(blocks, stages, middle).size() < stages ? high : low) = middle;
  }
  return split_within(blocks, stages, high);
}

// The fc layer whose input is layer `from`'s output, taken element by element.
std::optional<size_t> next_fc(const Architecture& model, size_t from, size_t end) {
  for (size_t i = from + 1; i < end; ++i) {
    const LayerKind kind = model.layers[i].spec.kind;
    if (kind == LayerKind::kFc) return i;
    if (kind != LayerKind::kRelu && kind != LayerKind::kFlatten) break;
  }
  return std::nullopt;
}

}  // namespace

std::vector<LayerRange> cut_stages(const Architecture& model, size_t stages,
                                   const std::vector<int64_t>& split, int tensor_ranks) {
  const int64_t layers = std::ssize(model.layers);
  if (stages > model.layers.size()) {
    refuse("the schedule has ", stages, " stages, but the model only ", counted(layers, "layer"));
  }
  if (!split.empty() && split.size() + 1 != stages) {
    refuse("--split makes ", split.size() + 1, " stages, but the schedule has ", stages,
           "; list the first layer of each stage after the first");
  }
  std::vector<LayerRange> ranges{{0, model.layers.size()}};
  for (const int64_t start :
       split.empty() ? balanced_split(blocks_of(model, stages, tensor_ranks), stages) : split) {
    if (std::cmp_less_equal(start, ranges.back().first) || start >= layers) {
      refuse("--split has layer ", start, ", but its layers must rise, from 1 to at most ",
             layers - 1);
    }
    ranges.back().end = start;
    ranges.push_back({static_cast<size_t>(start), model.layers.size()});
  }
  return ranges;
}

std::string split_text(const std::vector<LayerRange>& stages) {
  std::vector<std::string> starts;
  for (size_t i = 1; i < stages.size(); ++i) starts.push_back(std::to_string(stages[i].first));
  return join(starts, ",");
}

std::vector<Cut> cut_layers(const Architecture& model, const std::vector<LayerRange>& stages,
                            int tensor_ranks) {
  std::vector<Cut> cuts(model.layers.size(), Cut::kNone);
  if (tensor_ranks == 1) return cuts;
  for (const LayerRange& stage : stages) {
    for (size_t i = stage.first; i < stage.end; ++i) {
      const PlannedLayer& layer = model.layers[i];
      if (layer.spec.kind != LayerKind::kFc || cuts[i] != Cut::kNone) continue;
      const std::optional<size_t> partner = next_fc(model, i, stage.end);
      if (partner && layer.output[0] >= tensor_ranks) {
        cuts[i] = Cut::kColumns;
        cuts[*partner] = Cut::kRows;
      } else if (element_count(layer.input) >= tensor_ranks) {
        cuts[i] = Cut::kRows;
      }
    }
  }
  if (std::ranges::count(cuts, Cut::kRows) == 0) {
    refuse("--tp ", tensor_ranks, " cuts fc layers, but the model has none that is so wide");
  }
  return cuts;
}

}  // namespace fd::trainer
