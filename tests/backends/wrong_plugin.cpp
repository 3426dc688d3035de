// A comm plugin that is comm-shm but for one fault, which WRONG_PLUGIN_FAULT names.
#include <dlfcn.h>
#include <flexdist/comm_plugin.h>

#include <cstdlib>
#include <string>

namespace {

const fd_comm_table* honest = nullptr;
std::string fault;

fd_status post_wrongly(void* comm, const fd_comm_op* given, void** handle) {
  fd_comm_op op = *given;
  if (op.kind == FD_COMM_ALL_REDUCE) {
    if (fault == "signedness" && op.dtype == FD_U16 && op.op == FD_MIN) op.dtype = FD_I16;
    if (fault == "scale") op.scale = 1;
    if (fault == "overrun" && op.count > 0) ++op.count;
    if (fault == "tail" && op.count > 500'000) --op.count;
    if (fault == "refusal" && op.dtype == FD_BF16) return FD_ERR_BACKEND;
  }
  return honest->post(comm, &op, handle);
}

}  // namespace

const fd_plugin* fd_plugin_entry(const fd_services* services) {
  void* library = dlopen(FD_BUILD_DIR "/lib/flexdist/libfd_comm_shm.so", RTLD_NOW);
  if (library == nullptr) return nullptr;
  const auto entry =
      reinterpret_cast<decltype(&fd_plugin_entry)>(dlsym(library, "fd_plugin_entry"));
  if (const char* name = std::getenv("WRONG_PLUGIN_FAULT")) fault = name;

  static fd_plugin plugin = *entry(services);
  honest = static_cast<const fd_comm_table*>(plugin.table);
  static fd_comm_table table = *honest;
  table.post = post_wrongly;
  table.supports = [](void* comm, const fd_comm_op* op) -> int32_t {
    return honest->supports(comm, op) & FD_CAN_POST;
  };
  plugin.name = "wrong";
  plugin.table = &table;
  if (fault == "version") ++plugin.abi_major;
  return &plugin;
}
