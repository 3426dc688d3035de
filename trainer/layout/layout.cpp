#include "layout/layout.hpp"

#include <cmath>
#include <flexdist/fd.hpp>

#include "layout/cuts.hpp"
#include "layout/memory.hpp"

namespace fd::trainer {
namespace {

// What a user asks for.
struct Wish {
  LayoutSettings settings;
  int ranks;
};

bool is_builtin_schedule(const std::string& name) {
  for (int32_t i = 0; fd_schedule_builtin(i) != nullptr; ++i) {
    if (lowered(trimmed(name)) == fd_schedule_builtin(i)) return true;
  }
  return false;
}

void load_schedule(const LayoutSettings& settings, Layout& layout) {
  layout.schedule_name = settings.schedule.empty() ? "1f1b" : settings.schedule;
  auto options = flexdist::sized<fd_schedule_options>();
  options.ranks = settings.pipeline_ranks;
  if (options.ranks == 0 && is_builtin_schedule(layout.schedule_name)) options.ranks = 1;
  options.micro_batches = settings.micro_batches;
  fd_schedule* schedule = nullptr;
  if (fd_schedule_load(layout.schedule_name.c_str(), &options, &schedule) != FD_OK) {
    refuse(fd_last_error());
  }
  layout.schedule = flexdist::Schedule(schedule);

  auto info = flexdist::sized<fd_schedule_info>();
  flexdist::check(fd_schedule_get_info(schedule, &info));
  layout.mesh.pipeline = info.ranks;
  layout.micro_batches = info.micro_batches;
  layout.mirrored = info.replicas == FD_AXIS_MIRRORED_DATA;
  layout.stages.resize(info.stages);
}

// All but the batch's rows.
Layout arrange(const Architecture& model, const Wish& wish) {
  const LayoutSettings& settings = wish.settings;
  Layout layout{.mesh = {sizeof(fd_mesh_shape), 0, settings.tensor_ranks, 1}, .stages = {{}}};
  if (settings.pipeline_ranks > 1 || settings.micro_batches > 1 || !settings.schedule.empty()) {
    if (settings.sharding == FD_SHARD_FULL) {
      refuse("--shard full does not combine with a pipeline or its micro-batches");
    }
    load_schedule(settings, layout);
  }
  if (fd_mesh_fit(wish.ranks, &layout.mesh) != FD_OK) {
    refuse("--tp ", layout.mesh.tensor, " with --pp ", layout.mesh.pipeline,
           " needs a multiple of ", int64_t{layout.mesh.tensor} * layout.mesh.pipeline,
           " ranks, but -n is ", wish.ranks);
  }
  layout.stages = cut_stages(model, layout.stages.size(), settings.split, layout.mesh.tensor);
  layout.cuts = cut_layers(model, layout.stages, layout.mesh.tensor);
  if (layout.replicas() > 1) layout.sharding = settings.sharding;
  return layout;
}

bool can_arrange(const Architecture& model, const Wish& wish) {
  try {
    arrange(model, wish);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

// Changes that are known to work, because they were tried: one flag's if that is enough.
std::vector<std::string> ways_out(const Architecture& model, const Wish& wish) {
  std::vector<std::string> ways;
  const auto offer = [&](const std::function<std::string(Wish&)>& change) {
    Wish changed = wish;
    std::string flags = change(changed);
    if (!can_arrange(model, changed)) return false;
    ways.push_back(std::move(flags));
    return true;
  };
  // The nearest value below `from` that works, and the nearest above.
  const auto vary = [&](int from, const std::function<std::string(Wish&, int)>& set) {
    constexpr int kFarthest = 64;
    for (const int direction : {-1, 1}) {
      for (int value = from + direction; value >= 1 && std::abs(value - from) <= kFarthest;
           value += direction) {
        if (offer([&](Wish& to) { return set(to, value); })) break;
      }
    }
  };
  const LayoutSettings& asked = wish.settings;
  const int pipeline = std::max(asked.pipeline_ranks, 1);
  const int unit =
      static_cast<int>(std::min<int64_t>(int64_t{asked.tensor_ranks} * pipeline, 1 << 20));

  if (asked.sharding == FD_SHARD_FULL) {
    offer([](Wish& to) {
      to.settings.sharding = FD_SHARD_OPTIMIZER;
      return "--shard optimizer";
    });
  }
  if (!asked.split.empty()) {
    offer([](Wish& to) {
      to.settings.split.clear();
      return "no --split";
    });
  }
  if (asked.micro_batches > 0) {
    vary(asked.micro_batches, [](Wish& to, int value) {
      return cat("--micro-batches ", to.settings.micro_batches = value);
    });
  }
  if (wish.ranks % unit != 0) {
    for (const int ranks : {wish.ranks / unit * unit, wish.ranks - wish.ranks % unit + unit}) {
      if (ranks > 0) offer([&](Wish& to) { return cat("-n ", to.ranks = ranks); });
    }
  } else if (asked.pipeline_ranks == 0 && !asked.schedule.empty()) {
    vary(wish.ranks, [](Wish& to, int value) { return cat("-n ", to.ranks = value); });
  }
  vary(pipeline,
       [](Wish& to, int value) { return cat("--pp ", to.settings.pipeline_ranks = value); });
  vary(asked.tensor_ranks,
       [](Wish& to, int value) { return cat("--tp ", to.settings.tensor_ranks = value); });
  if (ways.empty()) {
    vary(pipeline, [](Wish& to, int value) {
      to.ranks = value * to.settings.tensor_ranks;
      return cat("-n ", to.ranks, " --pp ", to.settings.pipeline_ranks = value);
    });
  }
  return ways;
}

// Every rank must cut its batches alike, so the one that needs the most memory decides.
void fit_workspace(const Architecture& model, double mib, Layout& layout) {
  double most = 0;
  for (int index = 0; index < layout.mesh.pipeline; ++index) {
    most = std::max(most, activation_bytes_a_row(model, layout, index) / kMiB);
  }
  const double rows = std::floor(mib / most);
  if (rows < 1) {
    refuse(
        formatted("--workspace %g is too small for even one sample at a time; the least that "
                  "would do is --workspace %.3f",
                  mib, std::ceil(most * 1000) / 1000));
  }
  if (rows >= static_cast<double>(layout.micro_batch_rows())) return;
  layout.pass_rows = static_cast<int64_t>(rows) * layout.micro_batches;
}

}  // namespace

Layout Layout::plan(const Architecture& model, const LayoutSettings& settings, int ranks,
                    int64_t batch_size) {
  Layout layout;
  try {
    layout = arrange(model, {settings, ranks});
  } catch (const InputError& error) {
    const std::vector<std::string> ways = ways_out(model, {settings, ranks});
    if (ways.empty()) throw;
    refuse(error.what(), ". This run would work with ", join(ways, ", or with "));
  }
  layout.batch_rows = layout.pass_rows = divide_up(batch_size, layout.mesh.data);
  if (settings.workspace_mib > 0) fit_workspace(model, settings.workspace_mib, layout);
  return layout;
}

std::vector<HeldStage> Layout::stages_at(int pipeline_index) const {
  if (!schedule) return {HeldStage()};
  auto rank = flexdist::sized<fd_schedule_rank>();
  flexdist::check(fd_schedule_get_rank(schedule.get(), pipeline_index, &rank));
  std::vector<HeldStage> held;
  for (int32_t index = 0; index < rank.stages; ++index) {
    auto stage = flexdist::sized<fd_schedule_stage>();
    flexdist::check(fd_schedule_get_stage(schedule.get(), pipeline_index, index, &stage));
    held.push_back({stage.stage, stage.slots, stage.input_buffers, stage.grad_buffers});
  }
  return held;
}

Share Layout::share_at(int pipeline_index, int tensor_index) const {
  Share share{.cuts = cuts, .tensor = {tensor_index, mesh.tensor}, .sharding = sharding};
  for (const HeldStage& held : stages_at(pipeline_index))
    share.stages.push_back(stages[held.stage]);
  return share;
}

std::string layout_text(const Layout& layout) {
  std::string text = cat("data ", layout.mesh.data, " x tensor ", layout.mesh.tensor,
                         " x pipeline ", layout.mesh.pipeline);
  if (layout.schedule) {
    text += cat("; --schedule ", layout.schedule_name, " --micro-batches ", layout.micro_batches);
  }
  if (layout.stages.size() > 1) text += cat(" --split ", split_text(layout.stages));
  if (layout.sharding != FD_SHARD_NONE) {
    text += layout.sharding == FD_SHARD_FULL ? "; --shard full" : "; --shard optimizer";
  }
  if (layout.pass_rows < layout.batch_rows) {
    text += cat("; ", with_commas(layout.pass_rows), " of a rank's ",
                with_commas(layout.batch_rows), " samples at a time");
  }
  return text;
}

}  // namespace fd::trainer
