/* A pipeline with stages of its own, under any schedule. Each stage is y = W tanh(x), and the
 * program gives only its forward and its two gradients; flexdist orders them and moves the tensors.
 *
 *   flexdist run -n 4 ./pipeline dualpipe      (or 1f1b, zb1p, interleaved, ..., or a CSV file)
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

/* The model. To keep it short, a micro-batch is one sample. */

enum { WIDTH = 8, MICRO_BATCHES = 8, MAX_STAGES = 16, STEPS = 5 };

typedef struct {
  float weight[WIDTH][WIDTH], grad[WIDTH][WIDTH];
} Stage;

static void initialise(Stage* stage, int number) {
  for (int o = 0; o < WIDTH; ++o) {
    for (int i = 0; i < WIDTH; ++i)
      stage->weight[o][i] = (o == i) + 0.2f * sinf((float)(number + o * i));
  }
}

static void forward(const Stage* stage, const float* x, float* y) {
  for (int o = 0; o < WIDTH; ++o) {
    y[o] = 0;
    for (int i = 0; i < WIDTH; ++i) y[o] += stage->weight[o][i] * tanhf(x[i]);
  }
}

static void input_grad(const Stage* stage, const float* x, const float* dy, float* dx) {
  for (int i = 0; i < WIDTH; ++i) {
    dx[i] = 0;
    for (int o = 0; o < WIDTH; ++o) dx[i] += dy[o] * stage->weight[o][i];
    dx[i] *= 1 - tanhf(x[i]) * tanhf(x[i]);
  }
}

static void add_weight_grad(Stage* stage, const float* x, const float* dy) {
  for (int o = 0; o < WIDTH; ++o) {
    for (int i = 0; i < WIDTH; ++i) stage->grad[o][i] += dy[o] * tanhf(x[i]);
  }
}

/* Returns the squared error from the sample itself, and turns `y` into its gradient. */
static float loss_and_grad(float* y, const float* sample) {
  float loss = 0;
  for (int i = 0; i < WIDTH; ++i) {
    loss += (y[i] - sample[i]) * (y[i] - sample[i]);
    y[i] = 2 * (y[i] - sample[i]);
  }
  return loss;
}

static void update(Stage* stage, float lr) {
  for (int o = 0; o < WIDTH; ++o) {
    for (int i = 0; i < WIDTH; ++i) stage->weight[o][i] -= lr * stage->grad[o][i];
  }
  memset(stage->grad, 0, sizeof stage->grad);
}

static float samples[MICRO_BATCHES][WIDTH];
static const float learning_rate = 0.02f;

/* The callbacks. The first stage has no inputs, and the last no outputs. */

typedef struct {
  Stage stages[MAX_STAGES];               /* This rank's, by `stage_index`. */
  float loss_grads[MICRO_BATCHES][WIDTH]; /* Kept from the last stage's forward, by `slot`. */
} Rank;

static const float* x_of(const fd_stage_work* work) {
  return work->input_count > 0 ? work->inputs[0].data : samples[work->micro_batch];
}

static const float* dy_of(const Rank* rank, const fd_stage_work* work) {
  return work->output_count > 0 ? work->output_grads[0].data : rank->loss_grads[work->slot];
}

static fd_status on_forward(void* user, const fd_stage_work* work) {
  Rank* rank = user;
  const int last = work->output_count == 0;
  float* y = last ? rank->loss_grads[work->slot] : work->outputs[0].data;
  forward(&rank->stages[work->stage_index], x_of(work), y);
  if (last) *(float*)work->totals->data += loss_and_grad(y, samples[work->micro_batch]);
  return FD_OK;
}

static fd_status on_input_grad(void* user, const fd_stage_work* work) {
  const Rank* rank = user;
  if (work->input_count == 0) return FD_OK;
  input_grad(&rank->stages[work->stage_index], x_of(work), dy_of(rank, work),
             work->input_grads[0].data);
  return FD_OK;
}

static fd_status on_weight_grad(void* user, const fd_stage_work* work) {
  Rank* rank = user;
  add_weight_grad(&rank->stages[work->stage_index], x_of(work), dy_of(rank, work));
  /* The stage's last one comes with the reducer, which sums the copies of a mirrored stage. */
  return work->reducer ? fd_reducer_ready(work->reducer, work->stage_index, work->stream) : FD_OK;
}

/* Tells flexdist of this rank's stages, as parameters in the program's own storage. */
static fd_params* describe(Rank* rank, const fd_schedule* schedule, fd_group* replicas) {
  fd_params* params;
  fd_schedule_rank mine = {.struct_size = sizeof mine};
  must(fd_params_new(NULL, NULL, &params));
  must(fd_schedule_get_rank(schedule, fd_rank(NULL), &mine));
  for (int i = 0; i < mine.stages; ++i) {
    fd_schedule_stage held = {.struct_size = sizeof held};
    must(fd_schedule_get_stage(schedule, fd_rank(NULL), i, &held));
    initialise(&rank->stages[i], held.stage);

    char name[32];
    snprintf(name, sizeof name, "%d.weight", held.stage);
    const int64_t shape[] = {WIDTH, WIDTH};
    const fd_tensor value = fd_host_tensor(rank->stages[i].weight, 2, shape, FD_F32);
    const fd_tensor grad = fd_host_tensor(rank->stages[i].grad, 2, shape, FD_F32);
    const fd_param param = {.struct_size = sizeof param,
                            .name = name,
                            .ndim = 2,
                            .shape = {WIDTH, WIDTH},
                            .replicas = replicas,
                            .value = &value,
                            .grad = &grad};
    must(fd_params_add(params, &param, NULL));
  }
  must(fd_params_commit(params));
  return params;
}

static void train(const fd_schedule* schedule, const fd_schedule_info* info, float losses[STEPS]) {
  static Rank rank;
  fd_mesh* mesh;
  fd_group *stages, *replicas;
  const fd_mesh_shape shape = {.struct_size = sizeof shape, .pipeline = info->ranks};
  must(fd_mesh_new(NULL, &shape, &mesh));
  must(fd_mesh_group(mesh, FD_AXIS_PIPELINE, &stages));
  must(fd_mesh_group(mesh, info->replicas, &replicas));

  fd_params* params = describe(&rank, schedule, replicas);
  fd_reducer* reducer;
  must(fd_reducer_new(params, NULL, &reducer));

  fd_pipeline* pipeline;
  const fd_pipeline_options options = {.struct_size = sizeof options,
                                       .user = &rank,
                                       .forward = on_forward,
                                       .input_grad = on_input_grad,
                                       .weight_grad = on_weight_grad,
                                       .flags = FD_PIPELINE_HOST_TENSORS};
  must(fd_pipeline_new(stages, schedule, &options, &pipeline));
  for (int stage = 0; stage + 1 < info->stages; ++stage) {
    const fd_boundary_tensor y = {
        .struct_size = sizeof y, .stage = stage, .ndim = 1, .shape = {WIDTH}};
    must(fd_pipeline_add(pipeline, &y));
  }
  must(fd_pipeline_commit(pipeline));

  for (int i = 0; i < STEPS; ++i) {
    const fd_tensor loss = fd_host_vector(&losses[i], 1, FD_F32); /* Every rank gets the sum. */
    const fd_pipeline_step step = {.struct_size = sizeof step,
                                   .totals = &loss,
                                   .reducer = reducer,
                                   .scale = 1.0 / MICRO_BATCHES};
    must(fd_pipeline_run(pipeline, &step));
    for (int s = 0; s < fd_params_count(params); ++s) update(&rank.stages[s], learning_rate);
  }

  fd_pipeline_free(pipeline);
  fd_reducer_free(reducer);
  fd_params_free(params);
  fd_mesh_free(mesh);
}

/* The whole model in one process. */
static void train_alone(int count, float losses[STEPS]) {
  static Stage stages[MAX_STAGES];
  for (int s = 0; s < count; ++s) initialise(&stages[s], s);
  for (int i = 0; i < STEPS; ++i) {
    for (int sample = 0; sample < MICRO_BATCHES; ++sample) {
      float x[MAX_STAGES + 1][WIDTH]; /* On the way back, gradients take the activations' place. */
      memcpy(x[0], samples[sample], sizeof x[0]);
      for (int s = 0; s < count; ++s) forward(&stages[s], x[s], x[s + 1]);
      losses[i] += loss_and_grad(x[count], samples[sample]);
      for (int s = count - 1; s >= 0; --s) {
        float dx[WIDTH];
        add_weight_grad(&stages[s], x[s], x[s + 1]);
        input_grad(&stages[s], x[s], x[s + 1], dx);
        memcpy(x[s], dx, sizeof dx);
      }
    }
    for (int s = 0; s < count; ++s) update(&stages[s], learning_rate / MICRO_BATCHES);
  }
}

int main(int argc, char** argv) {
  must(fd_init_from_env());
  for (int m = 0; m < MICRO_BATCHES; ++m) {
    for (int i = 0; i < WIDTH; ++i) samples[m][i] = sinf((float)((m + 1) * (i + 1)));
  }

  fd_schedule* schedule;
  fd_schedule_info info = {.struct_size = sizeof info};
  const fd_schedule_options options = {
      .struct_size = sizeof options, .ranks = fd_size(NULL), .micro_batches = MICRO_BATCHES};
  must(fd_schedule_load(argc > 1 ? argv[1] : "1f1b", &options, &schedule));
  must(fd_schedule_get_info(schedule, &info));
  if (info.stages > MAX_STAGES) return fprintf(stderr, "at most %d stages fit\n", MAX_STAGES), 2;

  float losses[STEPS], alone[STEPS] = {0};
  train(schedule, &info, losses);
  train_alone(info.stages, alone);
  for (int i = 0; i < STEPS; ++i) {
    if (fabsf(losses[i] - alone[i]) < 1e-4f * alone[i]) continue;
    fprintf(stderr, "the loss of step %d is %g, not %g\n", i, losses[i], alone[i]);
    return 1;
  }
  must(fd_print("%d stages on %d ranks: as in one process, the loss goes from %.3f to %.3f\n",
                info.stages, info.ranks, losses[0], losses[STEPS - 1]));
  fd_schedule_free(schedule);
  must(fd_cleanup());
  return 0;
}
