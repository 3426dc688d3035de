// Failing well on several ranks: every rank ends with a non-zero status, and one says why.
#pragma once

#include <flexdist/base.h>

#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace fd::trainer {

// Every rank throws it, at the same point.
class SharedError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Collective. Runs `work`; if that throws on any rank, all throw the first such rank's message.
void together(fd_group* group, const std::function<void()>& work);

// Collective. The `text` of rank `root`.
std::string text_of_rank(fd_group* group, int root, std::string text);

// Runs `job` as a rank of the world, and returns whether it succeeded.
bool run_job(const std::function<void(fd_group*)>& job, void (*print_error)(std::string_view));

}  // namespace fd::trainer
