#include "base/os.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cerrno>

namespace {

// Returns the number of the first expectation that fails, since there is no stream to say it on.
int open_without_standard_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) close(stream);
  const fd::Descriptor ours(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (ours.get() <= STDERR_FILENO || write(ours.get(), "x", 1) != 1) return 1;
  const int a_plugins = open("/dev/null", O_WRONLY | O_CLOEXEC);
  if (a_plugins <= STDERR_FILENO) return 2;
  return write(STDOUT_FILENO, "x", 1) < 0 && errno == EBADF ? 0 : 3;
}

TEST(Descriptors, NeverTakeTheNumberOfAClosedStandardStream) {
  EXPECT_EXIT(_exit(open_without_standard_streams()), testing::ExitedWithCode(0), "");
}

}  // namespace
