#include "fixtures.hpp"
#include "run/learner.hpp"

namespace {
thread_local int64_t allocations_so_far = 0;
}  // namespace

// These replace the program's own, the library's and the plugins'.
void* operator new(size_t size) {
  ++allocations_so_far;
  if (void* memory = std::malloc(size == 0 ? 1 : size)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace fd::test {
namespace {

TEST(Learner, ASteadyStepAllocatesNothing) {
  const flexdist::Group group = group_of_one("cpu");
  const Task task = Task::load(
      resolve_settings({{"preset", "names"}, {"data", "random"}, {"optimizer", "adamw"}}));
  const Compute compute(group.get());
  Learner learner(group.get(), compute, task);
  learner.step(task.data.train, task.batches.at(0), 0.1);

  const int64_t before = allocations_so_far;
  ASSERT_GT(before, 0);
  for (int64_t step = 1; step <= task.batches.per_epoch(); ++step) {
    learner.step(task.data.train, task.batches.at(step), 0.1);
  }
  EXPECT_EQ(allocations_so_far, before);
}

}  // namespace
}  // namespace fd::test
