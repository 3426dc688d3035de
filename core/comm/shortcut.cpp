// The short way for the commonest call: a blocking one on contiguous host memory, with nothing else
// pending, on a plugin that polls and compares signatures itself. Its plan would be a single post,
// so it is posted without one. It becomes a task only if it fails or has to wait.
#include "comm/engine.hpp"
#include "comm/plan.hpp"

namespace fd {
namespace {

// Tests without progress before the wait loop takes over. A pause can cost as much as a small call,
// so the first tests go without.
constexpr int kEagerTests = 64;
constexpr int kShortcutTests = 1024;
constexpr int kCrowdedShortcutTests = 16;

bool is_plain(const fd_tensor* tensor) { return tensor == nullptr || is_contiguous(*tensor); }

// What a plan would post.
fd_comm_op single_post_of(const Call& call) {
  fd_comm_op op{.struct_size = sizeof op,
                .kind = call.kind,
                .peer = call.peer,
                .dtype = call.dtype,
                .op = call.op,
                .count = call.count,
                .in = call.in != nullptr ? call.in->data : nullptr,
                .out = call.out != nullptr ? call.out->data : nullptr,
                .scale = call.scale};
  if (is_message(call.kind)) {
    op.channel = kMessageChannel;
    op.count *= size_of(std::exchange(op.dtype, FD_U8));
  } else if (call.kind == FD_COMM_BROADCAST || call.kind == FD_COMM_REDUCE) {
    op.in = op.out = (call.out != nullptr ? call.out : call.in)->data;
  }
  return op;
}

}  // namespace

Link* Engine::shortcut_link(const Fabric& fabric) {
  Link* link = fabric.everyone.link;
  const bool plain = fabric.links.size() == 1 && fabric.size() > 1 && fabric.device == nullptr &&
                     fabric.trace == nullptr && !fabric.strict && !fabric.stream_ordered;
  const bool fit = plain && link != nullptr && link->has(FD_COMM_CHECKS) &&
                   link->has(FD_COMM_POLLED) && !link->has(FD_COMM_CALLER_THREAD);
  return fit ? link : nullptr;
}

bool Engine::take_shortcut(const Submission& submission) {
  const auto& [call, options] = submission;
  if (shortcut_ == nullptr || options.request != nullptr || call.uneven || !is_plain(call.in) ||
      !is_plain(call.out) || (fabric_.deterministic && is_reduction(call.kind))) {
    return false;
  }
  fd_comm_op op = single_post_of(call);
  const bool message = is_message(call.kind);
  fd_request request;
  {
    const Lock lock(*this);
    if (watch().ledger().pending.get() > 0 || watch().broken()) return false;
    const bool native = message || call.kind == FD_COMM_BARRIER;
    if (!native && (shortcut_->supports(op) & FD_CAN_POST) == 0) return false;

    Task& task = next_task(call);
    if (message || fabric_.checking) task.sign(op);
    void* handle = nullptr;
    try {
      handle = shortcut_->post(op);
      if (handle == nullptr || ends_soon(handle)) {
        note_start(task.signature);
        note_end(task.signature);
        return true;
      }
    } catch (...) {
      request.unfinished = 1;
      blame(new_task(submission, request));
      fail_everything();
      request.rethrow();
    }
    request.unfinished = 1;
    new_task(submission, request);
    task.steps.assign(1, step::Await{1});
    task.transfers.push_back({shortcut_, handle, 0});
    task.planned = true;
  }
  wait(request, kNever);
  request.rethrow();
  return true;
}

bool Engine::ends_soon(void* handle) {
  const int patience = fabric_.crowded ? kCrowdedShortcutTests : kShortcutTests;
  for (int stalled = 0; stalled < patience; ++stalled) {
    if (contenders_.load(std::memory_order_relaxed) > 0 || watch().broken()) break;
    if (fabric_.crowded) {
      std::this_thread::yield();
    } else if (stalled >= kEagerTests) {
      cpu_relax();
    }
    const fd_comm_progress progress = shortcut_->test(handle);
    if (progress == FD_PROGRESS_DONE) return true;
    if (progress == FD_PROGRESS_ADVANCED) stalled = 0;
  }
  return false;
}

}  // namespace fd
