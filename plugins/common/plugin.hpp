// What flexdist's own plugins share: the services, and exceptions that become statuses.
#pragma once

#include <flexdist/plugin.h>

#include <new>
#include <stdexcept>
#include <string>

namespace fd::plugin {

// Set by fd_plugin_entry. Each plugin has its own.
inline const fd_services* services = nullptr;

class Error : public std::runtime_error {
 public:
  Error(fd_status status, const std::string& message)
      : std::runtime_error(message), status_(status) {}
  [[nodiscard]] fd_status status() const noexcept { return status_; }

 private:
  fd_status status_;
};

// Throws the error of a service or a callback that failed.
inline void check(fd_status status) {
  if (status != FD_OK) throw Error(status, services->last_error());
}

// Runs the body of a function of the plugin's table.
template <class Body>
fd_status guard(Body&& body) noexcept {
  try {
    body();
    return FD_OK;
  } catch (const Error& error) {
    return services->fail(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return services->fail(FD_ERR_OUT_OF_MEMORY, "out of host memory");
  } catch (const std::exception& error) {
    return services->fail(FD_ERR_BACKEND, error.what());
  }
}

constexpr int64_t size_of(fd_dtype dtype) {
  constexpr int8_t kSizes[] = {4, 8, 2, 2, 1, 2, 4, 8, 1, 2, 4, 8, 1};
  return kSizes[dtype];
}

}  // namespace fd::plugin
