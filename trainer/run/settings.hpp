// What a training run is asked to do. One table declares each setting for the command line, for
// configs and for presets.
#pragma once

#include <flexdist/params.h>

#include <optional>
#include <span>

#include "model/layer_list.hpp"
#include "util/shape.hpp"

namespace fd::trainer {

struct Settings {
  LayerList layers;
  std::string data;
  Shape input_shape;  // Of a random sample; empty for the default.
  std::string out;    // Empty: nothing is saved.
  std::string pretrained_model;
  std::optional<int64_t> steps;  // If not given, `epochs` counts.
  int64_t epochs = 1;
  int64_t batch_size = 64;
  fd_optimizer_kind optimizer = FD_OPTIMIZER_SGD;
  double lr = 1e-3;
  uint64_t seed = 0;
  bool shuffle = true;
  std::optional<int64_t> report_every;
  bool json = false;
  std::optional<int> ranks;  // A config's -n.
};

struct SettingInfo {
  std::string_view name;
  std::string_view value_name;  // Empty for a switch, whose values are "true" and "false".
  std::string_view help;        // Empty if only a config can give it.
  void (*set)(Settings& settings, std::string_view value);
};

std::span<const SettingInfo> setting_table();

struct Assignment {
  std::string name;
  std::string value;
  std::string origin;  // For messages, as "--lr" or "run.toml, line 3: lr".
};

using Assignments = std::vector<Assignment>;

// The flags, over the config that they name, over the preset that either names.
Settings resolve_settings(const Assignments& flags);

// A config's top-level keys, or those of its [train] table.
Assignments parse_config(std::string_view file, std::string_view path);

Assignments preset_named(std::string_view name);

// The Debian package that has a preset's data at `path`, or "".
std::string_view package_with(std::string_view path);

}  // namespace fd::trainer
