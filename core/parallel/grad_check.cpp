#include "parallel/grad_check.hpp"

#include <flexdist/collectives.h>
#include <flexdist/group.h>
#include <flexdist/nn.h>

#include <cmath>
#include <new>

#include "base/abi.hpp"
#include "base/log.hpp"
#include "parallel/arena.hpp"
#include "parallel/host_math.hpp"

namespace fd::parallel {
namespace {

constexpr int64_t kWidenedChunk = 1 << 20;

// Up to this size, reading all of the gradients costs less than one more collective.
constexpr int64_t kSmallModel = 1 << 16;

// Whether the bucket's memory, gaps of zeros included, can be measured in one go.
bool measured_whole(const Bucket& bucket) {
  return !bucket.transient && !bucket.copies() &&
         std::all_of(bucket.params.begin(), bucket.params.end(), [&](const Param* param) {
           return param->primary == bucket.params[0]->primary;
         });
}

}  // namespace

GradCheck::GradCheck(const fd_params& set, double clip_norm)
    : set_(set),
      place_(set.place),
      pinned_(place_.alloc_pinned(sizeof(Verdict))),
      verdict_(new (pinned_.get()) Verdict{
          .clip_norm = clip_norm, .rank = fd_rank(set.group), .report = sized<fd_step_report>()}),
      decided_(place_.new_event()) {
  verdict_->report.grad_scale = 1;
  int64_t elements = 0;
  for (const Param& param : set.params) elements += param.box.count();
  // Ranks may round a norm differently, so one that scales the update must come from a collective.
  shares_work_ =
      fd_size(set.group) > 1 && (!set.all_replicated || clip_norm > 0 || elements > kSmallModel);
  list_terms();
  if (place_.is_host()) {
    sums_ = place_.vector(verdict_->sums.data(), 2, FD_F64);
    decision_ = place_.vector(verdict_->decision.data(), 2, FD_F32);
  } else {
    const bool narrow = std::any_of(terms_.begin(), terms_.end(),
                                    [](const Term& term) { return term.grad.dtype != FD_F32; });
    memory_ = carve(place_, [&](Arena& arena) {
      sums_ = arena.take(2, FD_F64);
      decision_ = arena.take(2, FD_F32);
      widened_ = arena.take(narrow ? std::min(elements, kWidenedChunk) : 0, FD_F32);
    });
  }
  scale_ = flat(decision_, {0, 1});
  enabled_ = flat(decision_, {1, 2});
}

void GradCheck::list_terms() {
  const auto add = [&](const fd_tensor& grad, const Param& param) {
    if (grad.shape[0] > 0) terms_.push_back({grad, param.primary ? 0 : 1});
  };
  for (const Bucket& bucket : set_.buckets) {
    if (!bucket.has_grads || bucket.params.empty()) continue;
    const Range all{0, bucket.length};
    const Range mine = shares_work_ ? bucket.owned().within(all) : all;
    if (measured_whole(bucket)) {
      add(flat(bucket.grads, mine), *bucket.params[0]);
      continue;
    }
    for (const Param* param : bucket.params) {
      add(flat(param->updated_grad, mine.within(param->span).within(param->updated)), *param);
    }
  }
}

void GradCheck::add_squares(const Term& term, fd_stream* stream) {
  const fd_tensor sum = flat(sums_, {term.sum, term.sum + 1});
  if (term.grad.dtype == FD_F32 && place_.has_nn()) {
    return check(fd_sum_squares(stream, &term.grad, &sum, FD_NN_ACCUMULATE));
  }
  if (place_.is_host()) {
    verdict_->sums[term.sum] += host_sum_squares(term.grad);
    return;
  }
  for (int64_t start = 0; start < term.grad.shape[0]; start += kWidenedChunk) {
    const Range range{start, std::min(start + kWidenedChunk, term.grad.shape[0])};
    const fd_tensor chunk = flat(widened_, {0, range.size()});
    place_.copy(stream, flat(term.grad, range), chunk);
    check(fd_sum_squares(stream, &chunk, &sum, FD_NN_ACCUMULATE));
  }
}

void GradCheck::run(fd_stream* stream) {
  place_.fill(stream, 0, sums_);
  for (const Term& term : terms_) add_squares(term, stream);
  if (shares_work_) {
    const fd_call call = place_.call(stream, "gradient norm");
    check(fd_all_reduce(set_.group, &sums_, FD_SUM, &call));
  }
  if (place_.is_host()) return check(decide(verdict_));
  place_.copy(stream, sums_, fd_host_vector(verdict_->sums.data(), 2, FD_F64));
  check(fd_stream_run_host(stream, decide, verdict_));
  place_.copy(stream, fd_host_vector(verdict_->decision.data(), 2, FD_F32), decision_);
  check(fd_event_record(decided_.get(), stream));
}

fd_status GradCheck::decide(void* user) {
  return guard("fd_optimizer_step", [user] {
    Verdict& verdict = *static_cast<Verdict*>(user);
    fd_step_report& report = verdict.report;
    const bool finite = std::isfinite(verdict.sums[0]) && std::isfinite(verdict.sums[1]);
    report.grad_norm = std::sqrt(finite ? verdict.sums[0] : verdict.sums[0] + verdict.sums[1]);
    report.grad_scale = finite && verdict.clip_norm > 0
                            ? std::min(1.0, verdict.clip_norm / (report.grad_norm + 1e-6))
                            : 1;
    report.skipped = finite ? 0 : 1;
    report.skipped_steps += report.skipped;
    verdict.decision = {static_cast<float>(report.grad_scale), finite ? 1.0F : 0.0F};
    if (finite) return;
    log(FD_LOG_WARN, "rank ", verdict.rank, " skips an update, because a gradient is not finite");
  });
}

fd_step_report GradCheck::report() const {
  if (decided_) check(fd_event_synchronize(decided_.get()));
  return verdict_->report;
}

}  // namespace fd::parallel
