#include "run/tally.hpp"

#include <array>
#include <cmath>

namespace fd::trainer {

Tally::Tally(const Compute& compute)
    : compute_(compute),
      batch_(compute, {3}, FD_F64),
      on_host_(compute, {3}, FD_F64, FD_MEMORY_PINNED),
      totals_(batch_.first_rows(2)),
      rows_(batch_.first_rows(1)) {
  rows_.data = static_cast<double*>(rows_.data) + 2;
  check(fd_fill(compute_.stream, 0, &totals_));
}

// The stream may still hold a call of add_batch.
Tally::~Tally() { fd_stream_synchronize(compute_.stream); }

void Tally::close_batch(int64_t rows) {
  if (rows == 0) return;
  check(fd_fill(compute_.stream, static_cast<double>(rows), &rows_));
  check(fd_copy(compute_.stream, &batch_.tensor(), &on_host_.tensor()));
  check(fd_stream_run_host(compute_.stream, add_batch, this));
  check(fd_fill(compute_.stream, 0, &totals_));
}

fd_status Tally::add_batch(void* tally) {
  Tally& self = *static_cast<Tally*>(tally);
  const auto* batch = static_cast<const double*>(self.on_host_.tensor().data);
  if (std::isfinite(batch[0])) {
    self.sums_.loss += batch[0];
    self.sums_.right += batch[1];
    self.sums_.rows += batch[2];
  } else {
    self.sums_.rows_left_out += batch[2];
  }
  return FD_OK;
}

Tally::Sums Tally::take(fd_group* group, bool counts) {
  compute_.synchronize();
  std::array<double, 4> all{};
  if (counts) all = {sums_.loss, sums_.right, sums_.rows, sums_.rows_left_out};
  sums_ = {};
  const fd_tensor summed = flexdist::host_vector(all);
  check(fd_all_reduce(group, &summed, FD_SUM, nullptr));
  return {all[0], all[1], all[2], all[3]};
}

}  // namespace fd::trainer
