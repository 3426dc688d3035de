// Measures the gradients of the whole model, and decides in stream order what to scale them by and
// whether to update at all.
#pragma once

#include "parallel/params.hpp"

namespace fd::parallel {

class GradCheck {
 public:
  // A `clip_norm` of 0 clips nothing.
  GradCheck(const fd_params& set, double clip_norm);

  // Collective.
  void run(fd_stream* stream);

  // One f32 element each, in the set's place.
  [[nodiscard]] const fd_tensor& scale() const { return scale_; }
  [[nodiscard]] const fd_tensor& enabled() const { return enabled_; }

  [[nodiscard]] fd_step_report report() const;

 private:
  // In pinned memory. The compute ABI has no square root or division, so a host function decides.
  struct Verdict {
    std::array<double, 2> sums;     // Of squares: those that count in the norm, and the copies.
    std::array<float, 2> decision;  // The scale, and whether to update.
    double clip_norm;
    int rank;
    fd_step_report report;
  };

  struct Term {
    fd_tensor grad;
    int sum;
  };

  static fd_status decide(void* user);
  void list_terms();
  void add_squares(const Term& term, fd_stream* stream);

  const fd_params& set_;
  const Place& place_;
  bool shares_work_ = false;
  std::vector<Term> terms_;
  Memory pinned_;
  Verdict* verdict_;
  Memory memory_;
  fd_tensor sums_{};
  fd_tensor decision_{};
  fd_tensor scale_{};
  fd_tensor enabled_{};
  fd_tensor widened_{};  // For gradients that are not f32, a chunk at a time.
  OwnedEvent decided_;
};

}  // namespace fd::parallel
