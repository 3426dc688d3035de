/* One description of a model, and the gradient reducer and optimizers that work from it. */
#ifndef FLEXDIST_PARAMS_H
#define FLEXDIST_PARAMS_H

#include <flexdist/tensor.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fd_params fd_params;
typedef struct fd_reducer fd_reducer;
typedef struct fd_optimizer fd_optimizer;

typedef int32_t fd_init_kind;
enum {
  FD_INIT_KEEP = 0,     /* The caller's values stay; the library's storage starts at zero. */
  FD_INIT_CONSTANT = 1, /* init_a */
  FD_INIT_UNIFORM = 2,  /* In [init_a, init_b). */
  FD_INIT_NORMAL = 3    /* Mean init_a, standard deviation init_b. */
};

/* A parameter, and the box of it that this rank holds. Shapes are PyTorch's. */
typedef struct fd_param {
  size_t struct_size;
  const char* name; /* Unique in the set. */
  fd_dtype dtype;
  int32_t ndim;
  int64_t shape[FD_MAX_DIMS];      /* Of the whole parameter. */
  int64_t box_offset[FD_MAX_DIMS]; /* Where this rank's box starts. */
  const int64_t* box_shape;        /* ndim sizes. NULL: the whole parameter. */
  /* The ranks that hold this same box, and whose gradients for it are summed. NULL: the set's. */
  fd_group* replicas;
  /* The caller's storage for the box, borrowed until the set is freed. NULL: the library's. */
  const fd_tensor* value;
  const fd_tensor* grad;
  /* A dense layout for the library's storage, as ndim strides. NULL: row-major. */
  const int64_t* strides;
  /* Initial values depend only on the seed, the name and the index in the whole parameter. */
  fd_init_kind init;
  uint32_t flags; /* FD_PARAM_* */
  double init_a, init_b;
} fd_param;

enum {
  FD_PARAM_FROZEN = 1,  /* It has no gradient and is never updated. */
  FD_PARAM_NO_DECAY = 2 /* Weight decay leaves it alone. */
};

typedef struct fd_params_options {
  size_t struct_size;
  uint64_t seed;
  /* Gradients are reduced in buckets of about this size. 0: the library's choice. 1: one by one. */
  int64_t bucket_bytes;
} fd_params_options;

/* `group` holds every rank that has a part of the model. It and the replica groups must outlive the
 * set, and the set its reducer and optimizers. */
FD_API fd_status fd_params_new(fd_group* group, const fd_params_options* options,
                               fd_params** params);

/* Add parameters in the order of the forward pass. They are numbered from 0; `index` may be NULL.
 */
FD_API fd_status fd_params_add(fd_params* params, const fd_param* param, int32_t* index);

/* Collective. Checks that replicas agree, allocates, and sets the initial values, which are ready
 * when it returns. Gradients that the library stores lie in the buckets, and are never copied. */
FD_API fd_status fd_params_commit(fd_params* params);

FD_API int32_t fd_params_count(const fd_params* params);

/* After commit: fills `*param`, storage included. Its pointers live as long as the set. */
FD_API fd_status fd_params_get(const fd_params* params, int32_t index, fd_param* param);

/* Collective. Gives every replica the values of the first. */
FD_API fd_status fd_params_broadcast(fd_params* params, fd_stream* stream);

FD_API void fd_params_free(fd_params* params);

/* Reduces gradients while the backward pass goes on. A step is: begin, ready for each gradient in
 * any order, finish. Buckets start in one fixed order on all ranks, last parameters first. In what
 * follows, a NULL stream is the default stream of the set's device. */
typedef struct fd_reducer_options {
  size_t struct_size;
  fd_op op; /* FD_SUM or FD_AVG, over each parameter's replicas. */
  int32_t reserved;
} fd_reducer_options;

FD_API fd_status fd_reducer_new(fd_params* params, const fd_reducer_options* options,
                                fd_reducer** reducer);

/* Starts a step whose results are multiplied by `scale`, as in fd_call. For a mean over unequal
 * batches, give gradients that are sums over samples, FD_SUM, and 1 / (all ranks' samples). */
FD_API fd_status fd_reducer_begin(fd_reducer* reducer, double scale);

/* The gradient is whole once the stream's work so far has run. Leave it alone until finish. */
FD_API fd_status fd_reducer_ready(fd_reducer* reducer, int32_t index, fd_stream* stream);

/* Collective. Gradients that were not marked count as zero. The stream's later work sees the
 * results. A parameter that no replica marked is unused, and optimizers leave it untouched. */
FD_API fd_status fd_reducer_finish(fd_reducer* reducer, fd_stream* stream);

/* After finish: whether any replica marked the gradient. It may wait for the device. */
FD_API fd_status fd_reducer_was_used(fd_reducer* reducer, int32_t index, int32_t* used);

/* Waits for the buckets that have started. */
FD_API void fd_reducer_free(fd_reducer* reducer);

typedef int32_t fd_optimizer_kind;
enum { FD_OPTIMIZER_SGD = 0, FD_OPTIMIZER_ADAMW = 1 };

/* Where the default is not zero, a negative number asks for zero. */
typedef struct fd_optimizer_options {
  size_t struct_size;
  fd_optimizer_kind kind;
  int32_t reserved;
  double weight_decay; /* Default: 0 for SGD, 0.01 for AdamW. */
  double momentum;     /* SGD only. */
  double beta1;        /* Default: 0.9. */
  double beta2;        /* Default: 0.999. */
  double epsilon;      /* Default: 1e-8. */
} fd_optimizer_options;

/* PyTorch's updates, for f32 parameters on the set's device. */
FD_API fd_status fd_optimizer_new(fd_params* params, const fd_optimizer_options* options,
                                  fd_optimizer** optimizer);

/* Updates the values from the gradients, in stream order. */
FD_API fd_status fd_optimizer_step(fd_optimizer* optimizer, double lr, fd_stream* stream);

FD_API void fd_optimizer_free(fd_optimizer* optimizer);

#ifdef __cplusplus
}
#endif
#endif
