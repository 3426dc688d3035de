// A device's threads, and each thread's workspaces.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <new>
#include <thread>
#include <vector>

namespace fd::cpu {

// Work that repays waking a thread, in elements of memory and in multiply-adds.
constexpr int64_t kElementsGrain = int64_t{1} << 16;
constexpr int64_t kProductsGrain = int64_t{1} << 21;

// The caller and `threads` - 1 helpers, which start on first need and sleep when idle.
class Workers {
 public:
  explicit Workers(int threads) : threads_(threads) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  // How many parts to make of `count` items, if they amount to `grains` grains of work.
  [[nodiscard]] int parts(int64_t count, int64_t grains) const {
    return static_cast<int>(std::clamp<int64_t>(std::min(count, grains), 1, threads_));
  }

  // Calls body(part, begin, end) for each part of [0, count). If another caller has the helpers,
  // this one runs the same parts alone, so the results don't depend on who else is working.
  template <class Body>
  void split(int64_t count, int parts, const Body& body) {
    if (parts == 1) return body(0, int64_t{0}, count);
    const auto call = [&](int part) {
      body(part, count * part / parts, count * (part + 1) / parts);
    };
    run({[](const void* job, int part) { (*static_cast<decltype(&call)>(job))(part); }, &call,
         parts});
  }

  // Calls body(begin, end) over `count` items, each of which touches `elements` elements.
  template <class Body>
  void share(int64_t count, int64_t elements, const Body& body) {
    split(count, parts(count, count * elements / kElementsGrain),
          [&](int, int64_t begin, int64_t end) { body(begin, end); });
  }

 private:
  struct Job {
    void (*call)(const void* body, int part) = nullptr;  // Null tells the helpers to end.
    const void* body = nullptr;
    int parts = 0;
  };

  void run(const Job& job);
  void start_helpers();
  void serve(int part, uint32_t seen);
  void run_part(int part) noexcept;

  int threads_;
  std::mutex caller_;
  Job job_;
  std::vector<std::thread> helpers_;
  std::vector<std::exception_ptr> errors_;  // By part.
  std::atomic<uint32_t> round_{0};
  std::atomic<uint32_t> running_{0};
};

constexpr std::align_val_t kAlignment{64};

// Memory that only grows, so that a steady step allocates nothing. Declare it thread_local.
template <class T>
class Workspace {
 public:
  // The contents are unspecified.
  T* reserve(int64_t count) {
    if (count > capacity_) {
      capacity_ = 0;
      data_.reset();
      data_.reset(static_cast<T*>(::operator new(count * sizeof(T), kAlignment)));
      capacity_ = count;
    }
    return data_.get();
  }

 private:
  struct Release {
    void operator()(T* data) const { ::operator delete(data, kAlignment); }
  };
  std::unique_ptr<T, Release> data_;
  int64_t capacity_ = 0;
};

}  // namespace fd::cpu
