// Bad input gets a clear error on every rank, even if only one rank has it.
#include "backends/job.hpp"

namespace fd::test {
namespace {

TEST_P(OnBackend, ANullPointerOrABadRootIsRefusedOnEveryRank) {
  const Job job = Job::launched(GetParam(), 3, {kRanks, "refused_calls"});
  EXPECT_TRUE(job.failed("no_tensor", FD_ERR_INVALID_ARGUMENT, {"null pointer"}));
  EXPECT_TRUE(job.failed("no_data", FD_ERR_INVALID_ARGUMENT, {"null pointer"}));
  EXPECT_TRUE(job.failed("root", FD_ERR_INVALID_ARGUMENT, {"root", "7"}));
  EXPECT_TRUE(job.gave("later", "6 6"));
  EXPECT_TRUE(job.failed("one_rank", FD_ERR_INVALID_ARGUMENT, {"null pointer"}, 1));
  EXPECT_TRUE(job.failed("one_rank", FD_ERR_MISMATCH, {"rank 1"}, 0));
  EXPECT_TRUE(job.failed("one_rank", FD_ERR_MISMATCH, {"rank 1"}, 2));
}

TEST(BadPlugin, FailsInitOnEveryRank) {
  const TempDir folder;
  write_file(folder / "notes.so", "no shared object");
  const std::map<std::string, std::vector<std::string>> plugins = {
      {"glooo", {"\"glooo\"", "FD_COMM", "shm"}},
      {folder / "notes.so", {"notes.so", "can't be loaded"}},
      {FD_BUILD_DIR "/lib/libflexdist.so", {"not a flexdist plugin"}},
      {kWrongPlugin, {"ABI version 2", "rebuild"}},
  };
  for (const auto& [plugin, words] : plugins) {
    const Env bad = {{"FD_COMM", plugin}, {"WRONG_PLUGIN_FAULT", "version"}};
    for (const Env& first : {bad, Env{{"FD_COMM", "shm"}}}) {
      const Job job = Job::by_hand({kRanks, "sum"}, {first, bad});
      EXPECT_TRUE(job.failed("init", FD_ERR_PLUGIN, words));
    }
  }
}

TEST(BadPlugin, RanksThatNameDifferentBackendsAllFail) {
  const Job job =
      Job::by_hand({kRanks, "sum"}, {Env{{"FD_COMM", "shm"}}, Env{{"FD_COMM", kWrongPlugin}}});
  EXPECT_TRUE(job.failed("init", FD_ERR_MISMATCH, {"FD_COMM", "shm", "wrong"}));
}

TEST(BadPlugin, SharedMemoryAcrossTwoHostsFailsOnEveryRank) {
  const Env here = {{"FD_COMM", "shm"}};
  const Env there = {{"FD_COMM", "shm"}, {"FD_HOST", "another"}};
  const Job job = Job::by_hand({kRanks, "sum"}, {here, here, there});
  EXPECT_TRUE(job.failed("init", FD_ERR_CONFIG, {"shm", "host"}));
}

}  // namespace
}  // namespace fd::test
