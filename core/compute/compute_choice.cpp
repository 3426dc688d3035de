// What FD_COMPUTE means on this host.
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "compute/device.hpp"

namespace fd {
namespace {

// Loading the CUDA plugin maps cuBLAS and cuDNN, which is too dear to do on the off chance.
bool nvidia_driver_present() {
  // The kernel module, its control node as a container sees it, and WSL's library.
  constexpr std::array kSigns = {"/proc/driver/nvidia/version", "/dev/nvidiactl",
                                 "/usr/lib/wsl/lib/libcuda.so.1"};
  return std::ranges::any_of(kSigns, [](const char* path) { return access(path, F_OK) == 0; });
}

}  // namespace

ComputeChoice choose_compute(const Settings& settings) {
  const auto probe = [&](const std::string& name) {
    probe_plugin(load_plugin(FD_PLUGIN_COMPUTE, name, settings), settings);
  };
  if (!settings.is_auto("FD_COMPUTE")) {
    const std::string& name = settings.text("FD_COMPUTE");
    probe(name);
    return {name, "FD_COMPUTE asks for it"};
  }
  if (!nvidia_driver_present()) return {"cpu", "there is no NVIDIA driver"};
  if (!has_plugin(FD_PLUGIN_COMPUTE, "cuda", settings)) {
    return {"cpu", "there is an NVIDIA driver, but the cuda plugin was not built"};
  }
  try {
    probe("cuda");
  } catch (const Error& error) {
    return {"cpu", cat("there is an NVIDIA driver, but ", error.what())};
  }
  return {"cuda", "there is a usable NVIDIA GPU"};
}

}  // namespace fd
