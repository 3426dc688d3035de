// A parameter set's state, from any layout to any other.
#include "checkpoint/model.hpp"
#include "checkpoint/run.hpp"

namespace fd::test {
namespace {

const Layout kLayouts[] = {{1},
                           {3},
                           {4, 1, 1, FD_SHARD_OPTIMIZER},
                           {3, 1, 1, FD_SHARD_FULL},
                           {2, 2, 1, FD_SHARD_FULL},
                           {1, 3, 1},
                           {2, 1, 2, FD_SHARD_OPTIMIZER},
                           {2, 1, 1, FD_SHARD_NONE, "sim"},
                           {2, 2, 1, FD_SHARD_FULL, "sim"}};

WholeState train_and_save(const Layout& layout, const std::string& folder) {
  return with_model(layout, 1, [&](fd_group* group, Model& model) {
    model.train(1, 3);
    EXPECT_FD_OK(
        fd_checkpointer_save(open_run(group, folder).get(), 3, model.items.get(), nullptr));
  });
}

TEST(Layouts, ThreeStepsOnAnyThenThreeOnAnyOtherGiveTheBitsOfSix) {
  const TempDir folder;
  const WholeState three = with_model({}, 1, [](fd_group*, Model& model) { model.train(1, 3); });
  const WholeState six = with_model({}, 1, [](fd_group*, Model& model) { model.train(1, 6); });
  ASSERT_EQ(three.size(), 22);
  ASSERT_NE(three, six);
  const auto folder_of = [&](const Layout& layout) {
    return folder / std::to_string(&layout - kLayouts);
  };
  for (const Layout& from : kLayouts) EXPECT_TRUE(train_and_save(from, folder_of(from)) == three);

  for (const Layout& to : kLayouts) {
    std::vector<WholeState> loaded(std::size(kLayouts));
    std::vector<WholeState> continued(std::size(kLayouts));
    with_model(to, 2, [&](fd_group* group, Model& model) {
      for (const Layout& from : kLayouts) {
        EXPECT_EQ(resume(open_run(group, folder_of(from)), model.items), 3);
        model.record(loaded[&from - kLayouts]);
        model.train(4, 6);
        model.record(continued[&from - kLayouts]);
        model.train(7, 7);  // So that the next load meets gathers in flight.
      }
    });
    for (const Layout& from : kLayouts) {
      EXPECT_TRUE(loaded[&from - kLayouts] == three) << from << " to " << to;
      EXPECT_TRUE(continued[&from - kLayouts] == six) << from << " to " << to;
    }
  }
}

TEST(Layouts, AnotherModelIsRefusedWithBothShapesAndNothingChanges) {
  const TempDir folder;
  train_and_save({2}, folder.path());
  WholeState before;
  WholeState after;
  run_ranks(2, {"FD_COMPUTE=cpu"}, [&](fd_group* group) {
    Model model(group, {1, 1, 2}, 2, 12);  // Only rank 1 has the tensor that differs.
    model.record(before);
    const auto run = open_run(group, folder.path());
    EXPECT_REFUSED(
        fd_checkpointer_load(run.get(), newest(run).get(), model.items.get(), 0, nullptr),
        FD_ERR_INVALID_ARGUMENT, "tensor \"1.weight\" is f32[7, 10] there, and f32[7, 12] here");
    model.record(after);
  });
  EXPECT_TRUE(before == after);
}

TEST(Layouts, WeightsAloneLoadOnlyWhenAskedFor) {
  const TempDir folder;
  WholeState saved = train_and_save({2}, folder.path());
  WholeState loaded = with_model({3}, 2, [&](fd_group* group, Model& model) {
    const auto weights = make<flexdist::CheckpointItems>(fd_checkpoint_items_new);
    check(fd_checkpoint_items_add_params(weights.get(), nullptr, model.params.get(), nullptr));
    const auto run = open_run(group, folder.path());
    const auto found = newest(run);
    EXPECT_REFUSED(fd_checkpointer_load(run.get(), found.get(), weights.get(), 0, nullptr),
                   FD_ERR_INVALID_ARGUMENT, "\"0.bias:average\" is f32[6] there, and missing here");
    EXPECT_FD_OK(
        fd_checkpointer_load(run.get(), found.get(), weights.get(), FD_LOAD_ALLOW_UNUSED, nullptr));
  });
  EXPECT_EQ(loaded["0.weight"], saved["0.weight"]);
  EXPECT_EQ(loaded[":steps"][0], 0);
}

TEST(Layouts, PrefixesKeepTwoSetsApart) {
  const TempDir folder;
  const WholeState second = with_model({}, 2, [](fd_group*, Model&) {});
  const WholeState loaded = with_model({2}, 1, [&](fd_group* group, Model& model) {
    const auto list = [](const flexdist::CheckpointItems& items, const Model& added) {
      return fd_checkpoint_items_add_params(items.get(), "second/", added.params.get(),
                                            added.optimizer.get());
    };
    const Model other(group, {2}, 2);
    const auto run = open_run(group, folder.path());
    check(list(model.items, other));
    check(fd_checkpointer_save(run.get(), 0, model.items.get(), nullptr));
    model.items = make<flexdist::CheckpointItems>(fd_checkpoint_items_new);
    check(list(model.items, model));
    check(fd_checkpointer_load(run.get(), newest(run).get(), model.items.get(),
                               FD_LOAD_ALLOW_UNUSED, nullptr));
  });
  EXPECT_TRUE(loaded == second);
}

TEST(Layouts, AveragesInTheWeightsPlaceAreNeitherSavedNorOverwritten) {
  for (const char* compute : {"cpu", "sim"}) {
    const TempDir folder;
    const Layout layout{2, 1, 1, FD_SHARD_OPTIMIZER, compute};
    train_and_save(layout, folder.path());
    with_model(layout, 1, [&](fd_group* group, Model& model) {
      const auto run = open_run(group, folder.path());
      check(fd_optimizer_use_averages(model.optimizer.get(), 1, nullptr));
      EXPECT_REFUSED(fd_checkpointer_save(run.get(), 4, model.items.get(), nullptr), FD_ERR_STATE,
                     "average");
      EXPECT_REFUSED(
          fd_checkpointer_load(run.get(), newest(run).get(), model.items.get(), 0, nullptr),
          FD_ERR_STATE, "average");
      check(fd_optimizer_use_averages(model.optimizer.get(), 0, nullptr));
    });
    EXPECT_THAT(entries(folder.path()), ElementsAre("step-3"));
  }
}

}  // namespace
}  // namespace fd::test
