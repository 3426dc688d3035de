#include "run/job.hpp"

#include <algorithm>

#include "util/device.hpp"

namespace fd::trainer {
namespace {

constexpr const char* kAlreadyTold = "it failed, and has said why";

std::string error_message(const std::exception& error) {
  const bool no_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  return no_memory ? "out of memory; try a smaller model, batch or data set" : error.what();
}

// Whether another rank prints the cause of an error that this one met.
bool told_elsewhere(const std::exception& error) {
  const auto* failure = dynamic_cast<const flexdist::Error*>(&error);
  if (failure == nullptr) return false;
  return std::string_view(error.what()).find(kAlreadyTold) != std::string_view::npos;
}

}  // namespace

std::string text_of_rank(fd_group* group, int root, std::string text) {
  int64_t length = std::ssize(text);
  const fd_tensor size = flexdist::host_vector(&length, 1);
  check(fd_broadcast(group, &size, root, nullptr));
  text.resize(length);
  const fd_tensor bytes = fd_host_vector(text.data(), length, FD_U8);
  check(fd_broadcast(group, &bytes, root, nullptr));
  return text;
}

void together(fd_group* group, const std::function<void()>& work) {
  std::exception_ptr failure;
  std::string message;
  try {
    work();
  } catch (const std::exception& error) {
    failure = std::current_exception();
    message = error_message(error);
  }

  std::vector<uint8_t> failed(fd_size(group));
  failed[fd_rank(group)] = failure ? 1 : 0;
  const fd_tensor flags = flexdist::host_vector(failed);
  const fd_status status = fd_all_reduce(group, &flags, FD_MAX, nullptr);
  if (status != FD_OK && failure) std::rethrow_exception(failure);
  check(status);

  const int64_t count = std::count(failed.begin(), failed.end(), 1);
  if (count == 0) return;
  const auto first = static_cast<int>(std::find(failed.begin(), failed.end(), 1) - failed.begin());
  message = text_of_rank(group, first, message);
  if (count == std::ssize(failed)) throw SharedError(message);
  throw SharedError(
      cat("on rank ", first, count > 1 ? cat(" and ", count - 1, " more") : "", ": ", message));
}

bool run_job(const std::function<void(fd_group*)>& job, void (*print_error)(std::string_view)) {
  const flexdist::World world;
  try {
    job(nullptr);
    return true;
  } catch (const SharedError& error) {
    if (fd_rank(nullptr) == 0) print_error(error.what());
    // A launcher ends the others when one rank exits, so none may before the message is out.
    fd_barrier(nullptr, nullptr);
  } catch (const std::exception& error) {
    if (told_elsewhere(error)) return false;
    const std::string who = fd_size(nullptr) > 1 ? cat("on rank ", fd_rank(nullptr), ": ") : "";
    print_error(who + error_message(error));
    fd_group_abort(nullptr, kAlreadyTold);
  }
  return false;
}

}  // namespace fd::trainer
