// The layers that are not about images, and the loss.
#include "compute/operands.hpp"

namespace fd {
namespace {

// The rows that `indices` picks from a table: its shape, and then the table's width.
void require_embedded(const Operand& rows, const Operand& indices, const Operand& table) {
  const size_t ndim = shape_of(*indices.tensor).size();
  require(ndim < FD_MAX_DIMS, "indices has ", ndim, " dimensions, which leaves none for the width");
  std::array<int64_t, FD_MAX_DIMS> shape{};
  std::copy_n(indices.tensor->shape, ndim, shape.begin());
  shape[ndim] = table.has_dims(2).contiguous()[1];
  indices.contiguous();
  rows.has_shape(std::span(shape.data(), ndim + 1)).contiguous();
}

}  // namespace
}  // namespace fd

fd_status fd_gemm(fd_stream* stream, const fd_tensor* a, const fd_tensor* b, const fd_tensor* bias,
                  const fd_tensor* c, fd_nn_flags flags) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    fd::require_nn_flags(flags, FD_NN_ACCUMULATE | FD_NN_RELU);
    const auto& left = operands.input(a, "a").matrix();
    const auto& right = operands.input(b, "b").matrix();
    right.has_shape({left[1], right[1]});
    if (bias != nullptr) operands.input(bias, "bias").has_shape({right[1]}).contiguous();
    operands.output(c, "c").has_shape({left[0], right[1]}).matrix();
    operands.run("gemm", &fd_nn_table::gemm, a, b, bias, c, flags);
  });
}

fd_status fd_bias_grad(fd_stream* stream, const fd_tensor* dy, const fd_tensor* db,
                       fd_nn_flags flags) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    fd::require_nn_flags(flags, FD_NN_ACCUMULATE);
    const auto& gradient = operands.input(dy, "dy").dense();
    fd::require(dy->ndim >= 2, "dy must have at least 2 dimensions, but has ", dy->ndim);
    operands.output(db, "db").has_shape({gradient[1]}).contiguous();
    operands.run("bias_grad", &fd_nn_table::bias_grad, dy, db, flags);
  });
}

fd_status fd_relu(fd_stream* stream, const fd_tensor* x, const fd_tensor* y) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    const auto& in = operands.input(x, "x").dense();
    operands.output(y, "y", FD_F32, x).has_layout_of(in);
    operands.run("relu", &fd_nn_table::relu, x, y);
  });
}

fd_status fd_relu_grad(fd_stream* stream, const fd_tensor* y, const fd_tensor* dy,
                       const fd_tensor* dx) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    const auto& out = operands.input(y, "y").dense();
    operands.input(dy, "dy").has_layout_of(out);
    operands.output(dx, "dx", FD_F32, dy).has_layout_of(out);
    operands.run("relu_grad", &fd_nn_table::relu_grad, y, dy, dx);
  });
}

fd_status fd_embedding(fd_stream* stream, const fd_tensor* indices, const fd_tensor* table,
                       const fd_tensor* y) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    const auto& picks = operands.input(indices, "indices", FD_I32);
    const auto& rows = operands.input(table, "table");
    fd::require_embedded(operands.output(y, "y"), picks, rows);
    operands.run("embedding", &fd_nn_table::embedding, indices, table, y);
  });
}

fd_status fd_embedding_grad(fd_stream* stream, const fd_tensor* indices, const fd_tensor* dy,
                            const fd_tensor* dtable, fd_nn_flags flags) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    fd::require_nn_flags(flags, FD_NN_ACCUMULATE);
    const auto& picks = operands.input(indices, "indices", FD_I32);
    const auto& gradient = operands.input(dy, "dy");
    fd::require_embedded(gradient, picks, operands.output(dtable, "dtable"));
    operands.run("embedding_grad", &fd_nn_table::embedding_grad, indices, dy, dtable, flags);
  });
}

fd_status fd_cross_entropy(fd_stream* stream, const fd_tensor* logits, const fd_tensor* labels,
                           double scale, const fd_tensor* totals, const fd_tensor* dlogits) {
  return fd::guard(__func__, [&] {
    fd::Operands operands(stream);
    const auto& scores = operands.input(logits, "logits").has_dims(2).contiguous();
    fd::require(scores[1] > 0, "logits has no classes");
    operands.input(labels, "labels", FD_I32).has_shape({scores[0]}).contiguous();
    operands.output(totals, "totals", FD_F64).has_count(2).contiguous();
    if (dlogits != nullptr) {
      operands.output(dlogits, "dlogits", FD_F32, logits).has_layout_of(scores);
    }
    operands.run("cross_entropy", &fd_nn_table::cross_entropy, logits, labels, scale, totals,
                 dlogits);
  });
}
