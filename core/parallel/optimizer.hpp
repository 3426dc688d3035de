// Updates this rank's slices of a set. SGD and AdamW are two updates among any.
#pragma once

#include <optional>

#include "parallel/grad_check.hpp"
#include "parallel/params.hpp"

struct fd_optimizer {
 public:
  // What the optimizer keeps for a bucket: one f32 vector over its updated range for each role.
  using Vectors = std::vector<fd_tensor>;

  // The same for one parameter.
  struct Slice {
    Vectors vectors;
    fd_tensor value{};
    fd_tensor steps{};
  };

  fd_optimizer(fd_params& set, const fd_optimizer_options& given);

  void step(double lr, fd_stream* given);
  void use_averages(bool use, fd_stream* given);
  [[nodiscard]] fd_step_report report() const;

  // For state.h.
  void require_raw_values() const;
  [[nodiscard]] const fd_params& set() const { return set_; }
  // The vectors' names: the update's state, and then "average" if there is one.
  [[nodiscard]] const std::vector<std::string>& roles() const { return roles_; }
  [[nodiscard]] const Vectors& vectors(const fd::parallel::Bucket& bucket) const {
    return vectors_[&bucket - set_.buckets.data()];
  }
  [[nodiscard]] const Slice& slice(const fd::parallel::Param& param) const {
    return slices_[set_.index_of(param)];
  }
  [[nodiscard]] bool counts_steps() const { return options_.kind != FD_OPTIMIZER_SGD; }
  [[nodiscard]] int64_t* steps() { return &steps_; }

 private:
  using Param = fd::parallel::Param;

  void check_params() const;
  void allocate();
  [[nodiscard]] bool averages() const { return options_.smoothing > 0; }

  // Calls `work(param)` for each slice that is not empty, and spreads the values that it changed.
  template <class Work>
  void change_values(fd_stream* stream, const Work& work);

  const fd_tensor* gate_for(const Param& param, fd_stream* stream);
  void update(const Param& param, double lr, fd_stream* stream);
  void built_in_update(const fd_slice& slice);
  void start_averages(fd_stream* stream);
  void follow_with_average(const Param& param, fd_stream* stream);

  fd_params& set_;
  const fd::parallel::Place& place_;
  fd_optimizer_options options_;  // With the defaults filled in.
  std::vector<std::string> roles_;
  std::vector<Vectors> vectors_;
  std::vector<Slice> slices_;
  fd::parallel::Memory memory_;
  fd_tensor gate_{};
  fd_tensor scratch_{};  // For widening a gradient, or swapping values a chunk at a time.
  std::optional<fd::parallel::GradCheck> check_;
  int64_t steps_ = 0;
  bool averages_in_use_ = false;
};
