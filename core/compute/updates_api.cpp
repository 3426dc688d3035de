// Norms and fused updates.
#include <cmath>

#include "base/abi.hpp"
#include "compute/operands.hpp"

namespace fd {
namespace {

void require_update_number(double value, const char* name) {
  require(std::isfinite(value) && value >= 0, name, " is ", value,
          ", but must be finite and not negative");
}

void add_device_scalar(Operands& operands, const fd_tensor* scalar, const char* name) {
  if (scalar != nullptr) operands.input(scalar, name).has_count(1);
}

fd_update read_fused_update(Operands& operands, const fd_update* given) {
  const auto update = read_struct(&not_null(given, "update"), "fd_update");
  require_update_number(update.lr, "lr");
  require_update_number(update.weight_decay, "weight_decay");
  require_update_number(update.beta1, "beta1");
  add_device_scalar(operands, update.grad_scale, "grad_scale");
  add_device_scalar(operands, update.enabled, "enabled");
  return update;
}

}  // namespace
}  // namespace fd

fd_status fd_sum_squares(fd_stream* stream, const fd_tensor* x, const fd_tensor* out,
                         fd_nn_flags flags) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    fd::require_nn_flags(flags, FD_NN_ACCUMULATE);
    operands.input(x, "x").dense();
    operands.output(out, "out", FD_F64).has_count(1);
    operands.run("sum_squares", &fd_nn_table::sum_squares, x, out, flags);
  });
}

fd_status fd_sgd_update(fd_stream* stream, const fd_update* update, const fd_tensor* grad,
                        const fd_tensor* value, const fd_tensor* velocity) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    const auto given = fd::read_fused_update(operands, update);
    fd::require(velocity != nullptr || given.beta1 == 0, "a momentum of ", given.beta1,
                " needs a velocity");
    const auto& gradient = operands.input(grad, "grad").dense();
    operands.output(value, "value").has_layout_of(gradient);
    if (velocity != nullptr) operands.output(velocity, "velocity").has_layout_of(gradient);
    operands.run("sgd_update", &fd_nn_table::sgd_update, &given, grad, value, velocity);
  });
}

fd_status fd_adamw_update(fd_stream* stream, const fd_update* update, const fd_tensor* grad,
                          const fd_tensor* value, const fd_tensor* mean, const fd_tensor* variance,
                          const fd_tensor* steps) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    const auto given = fd::read_fused_update(operands, update);
    fd::require(given.beta1 < 1 && given.beta2 >= 0 && given.beta2 < 1, "the betas ", given.beta1,
                " and ", given.beta2, " must lie in [0, 1)");
    fd::require_update_number(given.epsilon, "epsilon");
    const auto& gradient = operands.input(grad, "grad").dense();
    operands.output(value, "value").has_layout_of(gradient);
    operands.output(mean, "mean").has_layout_of(gradient);
    operands.output(variance, "variance").has_layout_of(gradient);
    operands.output(steps, "steps", FD_I64).has_count(1);
    operands.run("adamw_update", &fd_nn_table::adamw_update, &given, grad, value, mean, variance,
                 steps);
  });
}

fd_status fd_average_update(fd_stream* stream, double d, const fd_tensor* enabled,
                            const fd_tensor* value, const fd_tensor* average) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    fd::require(d >= 0 && d <= 1, "d is ", d, ", but must lie in [0, 1]");
    fd::add_device_scalar(operands, enabled, "enabled");
    const auto& source = operands.input(value, "value").dense();
    operands.output(average, "average").has_layout_of(source);
    operands.run("average_update", &fd_nn_table::average_update, d, enabled, value, average);
  });
}
