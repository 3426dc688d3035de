// Which checkpoints a folder keeps, and who may use it.
#include "checkpoint/run.hpp"

namespace fd::test {
namespace {

TEST(Folder, KeepsTheNewestAndLeavesWhatIsNotOurs) {
  const TempDir folder;
  for (const char* name : {"step-007", "step-x"}) {
    std::filesystem::create_directory(folder / name);
  }
  Rows rows(nullptr, 4);
  const auto run = open_run(nullptr, folder.path(), 2);
  for (const int64_t step : {8, 9}) EXPECT_FD_OK(rows.save(run, step));
  std::filesystem::create_directory(folder / "step-1");
  for (const int64_t step : {10, 100}) EXPECT_FD_OK(rows.save(run, step));
  EXPECT_THAT(entries(folder.path()),
              ElementsAre("step-007", "step-1", "step-10", "step-100", "step-x"));
  EXPECT_EQ(resume(run, rows.items), 100);
}

TEST(Folder, AStepIsReplacedButNotGoneBackOn) {
  const TempDir folder;
  Rows rows(nullptr, 4);
  const auto run = open_run(nullptr, folder.path());
  EXPECT_EQ(resume(run, rows.items), -1);
  EXPECT_FD_OK(rows.save(run, 5));
  EXPECT_REFUSED(rows.save(run, 4), FD_ERR_INVALID_ARGUMENT, "step 4 comes before step 5");
  EXPECT_FD_OK(fd_checkpointer_save(run.get(), 5, rows.items.get(), nullptr));
  rows.fill(0);
  EXPECT_EQ(resume(run, rows.items), 5);
  EXPECT_TRUE(rows.holds(4));
  EXPECT_THAT(entries(folder.path()), ElementsAre("step-5"));
}

TEST(Folder, StartingAfreshDestroysNothingAndNoResumeMixesTheRuns) {
  const TempDir folder;
  save_rows(folder.path(), {10, 20});
  write_file(folder / "log", "old");
  run_ranks(2, [&](fd_group* group) {
    Rows rows(group, 100);
    const auto run = open_run(group, folder.path(), 1);
    const char* const outside[] = {"../log", nullptr};
    EXPECT_REFUSED(fd_checkpointer_start_afresh(run.get(), outside, nullptr),
                   FD_ERR_INVALID_ARGUMENT, "not a plain name");
    const char* const also[] = {"log", "absent", nullptr};
    const char* moved_to = nullptr;
    EXPECT_FD_OK(fd_checkpointer_start_afresh(run.get(), also, &moved_to));
    EXPECT_EQ(moved_to, folder / "previous-1");
    EXPECT_FD_OK(fd_checkpointer_start_afresh(run.get(), also, &moved_to));
    EXPECT_EQ(moved_to, nullptr);
    EXPECT_EQ(newest(run), nullptr);
    for (const int64_t step : {5, 10}) EXPECT_FD_OK(rows.save(run, step));
  });
  EXPECT_THAT(entries(folder.path()), ElementsAre("previous-1", "step-10"));
  EXPECT_THAT(entries(folder / "previous-1"), ElementsAre("log", "step-10", "step-20"));
  expect_rows_resume_from(folder.path(), 10);
  expect_rows_resume_from(folder / "previous-1", 20);
}

TEST(Folder, CheckpointsThatARunDoesNotDescendFromAreMovedAside) {
  const TempDir folder;
  const CapturedLog log;
  Rows rows(nullptr, 4);
  {
    const auto run = open_run(nullptr, folder.path());
    for (const int64_t step : {10, 20, 30}) EXPECT_FD_OK(rows.save(run, step));
    const auto earlier = make<flexdist::Checkpoint>(fd_checkpointer_find, run.get(), 10);
    check(fd_checkpointer_load(run.get(), earlier.get(), rows.items.get(), 0, nullptr));
    EXPECT_FD_OK(rows.save(run, 15));
  }
  EXPECT_THAT(entries(folder.path()), ElementsAre("previous-1", "step-10", "step-15"));
  EXPECT_FD_OK(rows.save(open_run(nullptr, folder.path(), 1), 40));
  EXPECT_THAT(entries(folder.path()), ElementsAre("previous-1", "previous-2", "step-40"));
  EXPECT_THAT(entries(folder / "previous-1"), ElementsAre("step-20", "step-30"));
  EXPECT_THAT(entries(folder / "previous-2"), ElementsAre("step-10", "step-15"));
  EXPECT_THAT(log.text, HasSubstr(folder / "previous-2"));
}

TEST(Folder, ASecondJobIsRefusedButMayRead) {
  const TempDir folder;
  save_rows(folder.path(), {10});
  auto first = open_run(nullptr, folder.path());
  run_ranks(2, [&](fd_group* group) {
    fd_checkpointer* second = nullptr;
    EXPECT_REFUSED(fd_checkpointer_open(group, (folder / ".").c_str(), nullptr, &second),
                   FD_ERR_STATE, "another job, \"pid " + std::to_string(getpid()));
    Rows rows(group, 100);
    const auto reader = open_run(group, folder.path(), 0, FD_CHECKPOINTER_READ_ONLY);
    EXPECT_EQ(resume(reader, rows.items), 10);
    EXPECT_REFUSED(rows.save(reader, 11), FD_ERR_STATE, "only to be read");
  });
  first.reset();
  expect_rows_resume_from(folder.path(), 10);
}

TEST(Folder, IsMadeAgainIfItIsRemovedDuringARun) {
  const TempDir folder;
  Rows rows(nullptr, 4);
  const auto run = open_run(nullptr, folder / "a b/c/");
  std::filesystem::remove_all(folder / "a b");
  EXPECT_FD_OK(rows.save(run, 1));
  EXPECT_THAT(entries(folder / "a b/c"), ElementsAre("step-1"));
}

TEST(Folder, RanksThatSeeDifferentFoldersAreRefusedAtOnce) {
  const TempDir folder;
  run_ranks(2, [&](fd_group* group) {
    fd_checkpointer* run = nullptr;
    const std::string own = folder / std::to_string(fd_rank(group));
    EXPECT_REFUSED(fd_checkpointer_open(group, own.c_str(), nullptr, &run), FD_ERR_SYSTEM,
                   "a file system that all ranks share");
  });
}

}  // namespace
}  // namespace fd::test
