/* A trainer in the shape of llm.c. It has its own device memory, streams, kernels, bf16 weights and
 * gradients, and AdamW, and uses flexdist where it would use NCCL: each layer's gradients are
 * reduce-scattered in place, in one batch, while the backward pass goes on; each rank updates its
 * shard; and the weights are gathered again (ZeRO 1).
 *
 * Its GPU is `sim`, which is as strict as a real one about memory, events and the order of calls.
 *
 *   flexdist run -n 3 ./sharded_adamw
 */
#include <flexdist/fd.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void must(fd_status status) {
  if (status == FD_OK) return;
  fprintf(stderr, "%s\n", fd_last_error());
  exit(1);
}

/* The model: layers of tanh(W x + b), whose tensors lie one after another in one array. */

enum { LAYERS = 3, WIDTH = 24, STEPS = 10 };
enum { MATRIX = WIDTH * WIDTH, LAYER = MATRIX + WIDTH, PARAMS = LAYERS * LAYER };

typedef uint16_t bf16;

typedef struct {
  bf16 weights[PARAMS], grads[PARAMS];
  float x[LAYERS + 1][WIDTH], dx[LAYERS + 1][WIDTH];
} Model;

typedef struct {
  float master, mean, variance;
} AdamState;

static float widen(bf16 half) {
  const uint32_t bits = (uint32_t)half << 16;
  float value;
  return memcpy(&value, &bits, sizeof value), value;
}

static bf16 narrow(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (bf16)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

/* The kernels. */

typedef struct {
  Model* model;
  AdamState* state; /* Of the weights from `first` on. */
  int step, sample, layer, first, count;
} Args;

static void initialise(Args a) {
  for (int i = 0; i < PARAMS; ++i) a.model->weights[i] = narrow(0.2f * sinf((float)(i * i)));
}

/* Ends with the gradient of the squared error; the target is half the input. */
static void forward(Args a) {
  Model* m = a.model;
  for (int i = 0; i < WIDTH; ++i) m->x[0][i] = sinf((float)((a.sample + 1) * (i + 1)));
  for (int l = 0; l < LAYERS; ++l) {
    const bf16* w = m->weights + l * LAYER;
    for (int o = 0; o < WIDTH; ++o) {
      float sum = widen(w[MATRIX + o]);
      for (int i = 0; i < WIDTH; ++i) sum += widen(w[o * WIDTH + i]) * m->x[l][i];
      m->x[l + 1][o] = tanhf(sum);
    }
  }
  for (int i = 0; i < WIDTH; ++i) m->dx[LAYERS][i] = 2 * m->x[LAYERS][i] - m->x[0][i];
}

static void backward(Args a) {
  Model* m = a.model;
  const int l = a.layer;
  memset(m->dx[l], 0, sizeof m->dx[l]);
  for (int o = 0; o < WIDTH; ++o) {
    const float d = m->dx[l + 1][o] * (1 - m->x[l + 1][o] * m->x[l + 1][o]);
    m->grads[l * LAYER + MATRIX + o] = narrow(d);
    for (int i = 0; i < WIDTH; ++i) {
      m->grads[l * LAYER + o * WIDTH + i] = narrow(d * m->x[l][i]);
      m->dx[l][i] += d * widen(m->weights[l * LAYER + o * WIDTH + i]);
    }
  }
}

static void adamw(Args a) {
  for (int i = a.first; i < a.first + a.count; ++i) {
    AdamState* s = &a.state[i - a.first];
    if (a.step == 1) *s = (AdamState){.master = widen(a.model->weights[i])};
    const float grad = widen(a.model->grads[i]);
    s->mean = 0.9f * s->mean + 0.1f * grad;
    s->variance = 0.99f * s->variance + 0.01f * grad * grad;
    const float mean = s->mean / (1 - powf(0.9f, (float)a.step));
    const float variance = s->variance / (1 - powf(0.99f, (float)a.step));
    s->master -= 0.01f * (mean / (sqrtf(variance) + 1e-8f) + 0.1f * s->master);
    a.model->weights[i] = narrow(s->master);
  }
}

/* The stand-ins for CUDA's runtime. */

static fd_device* gpu;

static void* gpu_malloc(int64_t bytes) { /* cudaMalloc */
  void* data;
  must(fd_device_alloc(gpu, bytes, FD_MEMORY_DEVICE, &data));
  return data;
}

static fd_stream* gpu_stream(void) { /* cudaStreamCreate, and fd_stream_wrap */
  fd_stream* stream;
  must(fd_stream_new(gpu, &stream));
  return stream;
}

typedef struct {
  void (*kernel)(Args);
  Args args;
} Launch;

static fd_status run_launch(void* user) {
  Launch* queued = user;
  queued->kernel(queued->args);
  free(queued);
  return FD_OK;
}

static void launch(void (*kernel)(Args), fd_stream* stream, Args args) { /* kernel<<<...>>>(args) */
  Launch* queued = malloc(sizeof *queued);
  if (queued == NULL) abort();
  *queued = (Launch){kernel, args};
  must(fd_stream_run_host(stream, run_launch, queued));
}

/* Training on many GPUs. */

static const struct {
  int offset, count;
} tensors[] = {{0, MATRIX}, {MATRIX, WIDTH}}; /* A layer's. */

static fd_tensor on_gpu(bf16* data, int64_t count) {
  return fd_device_vector(gpu, data, count, FD_BF16);
}

static void follow(fd_stream* later, fd_stream* earlier, fd_event* event) {
  must(fd_event_record(event, earlier));
  must(fd_stream_wait_event(later, event));
}

static void train(bf16 result[PARAMS]) {
  const int rank = fd_rank(NULL), size = fd_size(NULL);
  Model* model = gpu_malloc(sizeof *model);
  AdamState* states = gpu_malloc(PARAMS / size * (int64_t)sizeof *states);
  fd_stream *compute = gpu_stream(), *network = gpu_stream();
  fd_event* event;
  must(fd_event_new(gpu, &event));

  fd_call record = {.struct_size = sizeof record}; /* Only records a call, as in an NCCL group. */
  must(fd_batch_new(NULL, &record.batch));
  const fd_call on_network = {.struct_size = sizeof on_network, .stream = network};

  launch(initialise, compute, (Args){.model = model});
  for (int step = 1; step <= STEPS; ++step) { /* Nothing in a step synchronises a stream. */
    launch(forward, compute, (Args){.model = model, .sample = step * size + rank});
    for (int layer = LAYERS - 1; layer >= 0; --layer) {
      launch(backward, compute, (Args){.model = model, .layer = layer});
      for (int t = 0; t < 2; ++t) {
        bf16* grads = model->grads + layer * LAYER + tensors[t].offset;
        const int count = tensors[t].count / size;
        const fd_tensor all = on_gpu(grads, tensors[t].count);
        const fd_tensor mine = on_gpu(grads + rank * count, count);
        must(fd_reduce_scatter(NULL, &all, &mine, FD_AVG, &record));
      }
      follow(network, compute, event);
      must(fd_batch_post(record.batch, &on_network));
    }
    follow(compute, network, event);

    AdamState* state = states;
    for (int layer = 0; layer < LAYERS; ++layer) {
      for (int t = 0; t < 2; ++t) {
        const int start = layer * LAYER + tensors[t].offset;
        const int count = tensors[t].count / size, first = start + rank * count;
        launch(adamw, compute, (Args){model, state, step, .first = first, .count = count});
        state += count;
        const fd_tensor all = on_gpu(model->weights + start, tensors[t].count);
        const fd_tensor mine = on_gpu(model->weights + first, count);
        must(fd_all_gather(NULL, &mine, &all, &record));
      }
    }
    follow(network, compute, event);
    must(fd_batch_post(record.batch, &on_network));
    follow(compute, network, event);
  }

  const fd_tensor weights = on_gpu(model->weights, PARAMS);
  const fd_tensor on_host = fd_host_vector(result, PARAMS, FD_BF16);
  must(fd_copy(compute, &weights, &on_host));
  must(fd_stream_synchronize(compute)); /* These two report any race that sim has found. */
  must(fd_stream_synchronize(network));

  fd_batch_free(record.batch);
  fd_event_free(event);
  fd_stream_free(network);
  fd_stream_free(compute);
  must(fd_device_dealloc(gpu, states));
  must(fd_device_dealloc(gpu, model));
}

/* The same kernels on the host, one rank's sample after another. */
static void train_alone(Model* model, int size) {
  static AdamState states[PARAMS];
  initialise((Args){.model = model});
  for (int step = 1; step <= STEPS; ++step) {
    float sums[PARAMS] = {0};
    for (int rank = 0; rank < size; ++rank) {
      forward((Args){.model = model, .sample = step * size + rank});
      for (int l = LAYERS - 1; l >= 0; --l) backward((Args){.model = model, .layer = l});
      for (int i = 0; i < PARAMS; ++i) sums[i] += widen(model->grads[i]);
    }
    for (int i = 0; i < PARAMS; ++i) model->grads[i] = narrow(sums[i] / (float)size);
    adamw((Args){model, states, step, .count = PARAMS});
  }
}

int main(void) {
  const fd_device_options device = {.struct_size = sizeof device, .compute = "sim"};
  must(fd_device_open(&device, &gpu));
  /* NCCL's rules for the order of calls; and sums in rank order, which can be checked to the bit.
   */
  const char* const settings[] = {"FD_STRICT=1", "FD_DETERMINISTIC=1", NULL};
  const fd_group_options world = {.struct_size = sizeof world, .device = gpu, .settings = settings};
  must(fd_init_with_options(&world));
  const int size = fd_size(NULL);
  if (WIDTH % size != 0) return fprintf(stderr, "the ranks must divide %d\n", WIDTH), 2;

  static bf16 weights[PARAMS];
  static Model alone;
  train(weights);
  train_alone(&alone, size);
  if (memcmp(weights, alone.weights, sizeof weights) != 0) {
    fprintf(stderr, "rank %d has other weights than one process gets\n", fd_rank(NULL));
    return 1;
  }
  must(fd_print("%d steps on %d simulated GPUs: the same bits as in one process\n", STEPS, size));
  must(fd_cleanup());
  fd_device_close(gpu);
  return 0;
}
