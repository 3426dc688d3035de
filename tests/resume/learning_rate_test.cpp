#include <gtest/gtest.h>

#include <cmath>
#include <flexdist/fd.hpp>

namespace {

fd_lr_schedule schedule_of(fd_lr_decay decay, int64_t warmup, int64_t total, double minimum = 0) {
  auto schedule = flexdist::sized<fd_lr_schedule>();
  schedule.decay = decay;
  schedule.peak = 2;
  schedule.minimum = minimum;
  schedule.warmup_steps = warmup;
  schedule.total_steps = total;
  return schedule;
}

double rate(const fd_lr_schedule& schedule, int64_t step) {
  double lr = NAN;
  flexdist::check(fd_lr_at(&schedule, step, &lr));
  return lr;
}

TEST(LearningRate, WarmUpStartsAboveZeroAndEndsAtThePeak) {
  for (const fd_lr_decay decay : {FD_LR_CONSTANT, FD_LR_COSINE, FD_LR_INVERSE_SQRT}) {
    EXPECT_EQ(rate(schedule_of(decay, 4, 100, 1), 0), 0.5);
    EXPECT_EQ(rate(schedule_of(decay, 4, 100, 1), 3), 2);
    EXPECT_EQ(rate(schedule_of(decay, 0, 100, 1), 0), 2);
  }
  EXPECT_EQ(rate(schedule_of(FD_LR_CONSTANT, 4, 0), INT64_MAX), 2);
}

TEST(LearningRate, ACosineFallsToItsMinimumAndStaysThere) {
  const fd_lr_schedule schedule = schedule_of(FD_LR_COSINE, 4, 10, 1);
  EXPECT_EQ(rate(schedule, 4), 2);
  EXPECT_DOUBLE_EQ(rate(schedule, 6), 1.75);
  EXPECT_DOUBLE_EQ(rate(schedule, 7), 1.5);
  EXPECT_EQ(rate(schedule, 10), 1);
  EXPECT_EQ(rate(schedule, 16), 1);
  EXPECT_EQ(rate(schedule_of(FD_LR_COSINE, 4, 4), 4), 0);
}

TEST(LearningRate, TheInverseSquareRootHalvesWhenTheStepsAreFourTimesAsMany) {
  EXPECT_EQ(rate(schedule_of(FD_LR_INVERSE_SQRT, 4, 0), 15), 1);
  EXPECT_EQ(rate(schedule_of(FD_LR_INVERSE_SQRT, 0, 0), 3), 1);
  EXPECT_EQ(rate(schedule_of(FD_LR_INVERSE_SQRT, 4, 0, 0.75), 63), 0.75);
}

TEST(LearningRate, NonsenseIsRefusedAndLeavesTheResultAlone) {
  double lr = 7;
  for (const fd_lr_schedule& bad :
       {schedule_of(3, 0, 1), schedule_of(FD_LR_COSINE, 0, 0), schedule_of(FD_LR_CONSTANT, -1, 1),
        schedule_of(FD_LR_COSINE, 0, 1, 3), schedule_of(FD_LR_COSINE, 0, 1, NAN)}) {
    EXPECT_EQ(fd_lr_at(&bad, 0, &lr), FD_ERR_INVALID_ARGUMENT);
  }
  const fd_lr_schedule good = schedule_of(FD_LR_CONSTANT, 0, 0);
  EXPECT_EQ(fd_lr_at(&good, -1, &lr), FD_ERR_INVALID_ARGUMENT);
  EXPECT_EQ(fd_lr_at(&good, 0, nullptr), FD_ERR_INVALID_ARGUMENT);
  EXPECT_EQ(fd_lr_at(nullptr, 0, &lr), FD_ERR_INVALID_ARGUMENT);
  EXPECT_EQ(lr, 7);
}

}  // namespace
