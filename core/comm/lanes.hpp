// Which pending tasks may run. Collectives share one lane, and each peer has a lane for sends and
// one for receives. A lane runs in order, and no lane holds up another.
#pragma once

#include <algorithm>
#include <vector>

#include "comm/fabric.hpp"
#include "comm/task.hpp"

namespace fd {

class Lanes {
 public:
  explicit Lanes(const Fabric& fabric)
      : lanes_(1 + size_t{2} * fabric.size()),
        strict_(fabric.strict),
        single_(fabric.stream_ordered) {}

  // The first task of each lane, the oldest first.
  [[nodiscard]] const std::vector<Task*>& active() const { return active_; }

  void add(Task& task) {
    // Under NCCL's rules a request starts only when the one before it has ended.
    const bool held = strict_ && !active_.empty() && active_.front()->request != task.request;
    if (held) {
      held_.push(task);
    } else {
      admit(task);
    }
  }

  void remove(Task& task) {
    active_.erase(std::ranges::find(active_, &task));
    Queue& lane = lane_of(task);
    lane.pop();
    if (lane.first != nullptr) active_.push_back(lane.first);
    if (!active_.empty() || held_.first == nullptr) return;
    const fd_request* next = held_.first->request;
    while (held_.first != nullptr && held_.first->request == next) admit(held_.pop());
  }

 private:
  struct Queue {
    void push(Task& task) {
      task.next_in_lane = nullptr;
      (first == nullptr ? first : last->next_in_lane) = &task;
      last = &task;
    }
    Task& pop() { return *std::exchange(first, first->next_in_lane); }

    Task* first = nullptr;
    Task* last = nullptr;
  };

  Queue& lane_of(const Task& task) {
    const Call& call = task.call;
    if (single_ || !(is_message(call.kind) || call.kind == kSelfCopy)) return lanes_[0];
    return lanes_[1 + 2 * call.peer + (call.kind == FD_COMM_RECV ? 1 : 0)];
  }

  void admit(Task& task) {
    Queue& lane = lane_of(task);
    lane.push(task);
    if (lane.first == &task) active_.push_back(&task);
  }

  std::vector<Queue> lanes_;
  Queue held_;
  std::vector<Task*> active_;
  bool strict_;
  bool single_;
};

}  // namespace fd
