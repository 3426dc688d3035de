// What collectives and messages mean, and how ranks that disagree fail.
#include "backends/job.hpp"

namespace fd::test {
namespace {

TEST_P(OnBackend, AveragesAndRoundsHalfPrecisionOnce) {
  const Job job = Job::launched(GetParam(), 3, {kRanks, "known_values"});
  EXPECT_TRUE(job.gave("all_reduce", "2 3 4"));
  EXPECT_TRUE(job.gave("reduce", "2 3 4", 0));
  EXPECT_TRUE(job.gave("reduce", "3 4 5", 2));
  for (const int rank : {0, 1, 2}) {
    EXPECT_TRUE(job.gave("reduce_scatter", std::to_string(2 + rank), rank));
  }
  EXPECT_TRUE(job.gave("bf16/3", "258 258"));
  EXPECT_TRUE(job.gave("bf16/300000", "258 258"));
  EXPECT_EQ(job.outcome.status, 0) << job.outcome;
}

TEST_P(OnBackend, AMismatchFailsEveryRankShowsBothCallsAndSparesOtherGroups) {
  const Job job = Job::launched(GetParam(), 3, {kRanks, "mismatches"});
  const std::map<std::string, std::vector<std::string>> shown = {
      {"count", {"4 ", "6 "}},        {"empty", {"4 ", "0 "}},
      {"long", {"4 ", "300000 "}},    {"type", {"f32", "i32"}},
      {"reduction", {"sum", "max"}},  {"operation", {"all_reduce", "broadcast"}},
      {"root", {"root 0", "root 1"}},
  };
  for (const auto& [difference, words] : shown) {
    EXPECT_TRUE(job.failed(difference, FD_ERR_MISMATCH, words));
    EXPECT_TRUE(job.failed(difference + "/later", FD_ERR_MISMATCH));
  }
  EXPECT_TRUE(job.gave("world", "6 6"));
  EXPECT_EQ(job.outcome.status, 0) << job.outcome;
}

TEST_P(OnBackend, AMessageOfAnotherSizeFailsAndWritesNothingPastTheBuffer) {
  const Job job = Job::launched(GetParam(), 2, {kRanks, "message_sizes"});
  for (const std::string sizes : {"3_into_4", "4_into_3", "200000_into_3"}) {
    EXPECT_TRUE(job.failed(sizes, FD_ERR_MISMATCH, {"3 "}, 1));
    EXPECT_TRUE(job.gave(sizes + "/beyond", "-1", 1));
    EXPECT_TRUE(job.failed(sizes + "/later", FD_ERR_MISMATCH));
  }
}

TEST_P(OnBackend, PendingSendsBlockNeitherEachOtherNorACollective) {
  const Job job = Job::launched(GetParam(), 3, {kRanks, "pending_messages"});
  for (const std::string count : {"1", "4194304"}) {
    EXPECT_TRUE(job.gave("sum/" + count, "6 6"));
    EXPECT_TRUE(job.gave("message/" + count, "2 2", 0));
    EXPECT_TRUE(job.gave("message/" + count, "1 1", 2));
  }
}

TEST_P(OnBackend, InitWorksAgainAfterCleanup) {
  const Job job = Job::launched(GetParam(), 3, {kRanks, "init_again"});
  EXPECT_TRUE(job.gave("second", "6 6"));
  EXPECT_EQ(job.outcome.status, 0) << job.outcome;
}

TEST_P(OnBackend, AMessageMayPassTwoGibibytes) {
  if (GetParam().has_two_levels()) GTEST_SKIP() << "a message takes one level";
  if (sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) < int64_t{6} << 30) {
    GTEST_SKIP() << "needs 6 GiB of memory";
  }
  const Job job = Job::launched(GetParam(), 2, {kRanks, "past_two_gibibytes"});
  EXPECT_TRUE(job.gave("marks", "7 7 7 7 1", 1));
}

TEST(SharedMemory, ALongAllReduceFitsASmallDevShm) {
  const Command confined = {"unshare", "--map-root-user",
                            "--mount", "sh",
                            "-c",      "mount -t tmpfs -o size=64m tmpfs /dev/shm && exec \"$@\"",
                            "sh"};
  Command trial = confined;
  trial.emplace_back("true");
  if (run(trial).status != 0) GTEST_SKIP() << "can't make a private mount namespace here";
  const Job job = Job::launched({"shm"}, 2, {kRanks, "long_all_reduce"}, {}, confined);
  EXPECT_TRUE(job.gave("own_memory", "3 3"));
  EXPECT_TRUE(job.gave("group_memory", "3 3"));
}

}  // namespace
}  // namespace fd::test
