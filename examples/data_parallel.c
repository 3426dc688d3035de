/* A trainer with its own model, arrays and update gains data parallelism, gradient accumulation and
 * checkpoints. Run it again with more steps, on any number of ranks, and it resumes.
 *
 *   flexdist run -n 2 ./data_parallel FOLDER 100
 *   flexdist run -n 3 ./data_parallel FOLDER 200
 */
#include <flexdist/fd.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The trainer as it was: a linear model, and SGD with momentum. */

enum { WIDTH = 8, BATCH = 50, MICRO_BATCH = 8 };

typedef struct {
  float weights[WIDTH], velocity[WIDTH], grads[WIDTH];
} Model;

/* The mean gradient of the squared error over some samples. The right weights are 0, 1, 2, ... */
static void backward(Model* model, int64_t first, int64_t count) {
  memset(model->grads, 0, sizeof model->grads);
  for (int64_t sample = first; sample < first + count; ++sample) {
    float x[WIDTH], error = 0;
    for (int i = 0; i < WIDTH; ++i) x[i] = sinf((float)(sample * (i + 1)));
    for (int i = 0; i < WIDTH; ++i) error += (model->weights[i] - i) * x[i];
    for (int i = 0; i < WIDTH; ++i) model->grads[i] += 2 * error * x[i] / count;
  }
}

static void update(Model* model) {
  for (int i = 0; i < WIDTH; ++i) {
    model->velocity[i] = 0.9f * model->velocity[i] + model->grads[i];
    model->weights[i] -= 0.002f * model->velocity[i];
  }
}

static void train_alone(Model* model, int64_t steps) {
  for (int64_t step = 0; step < steps; ++step) {
    backward(model, step * BATCH, BATCH);
    update(model);
  }
}

/* The same on any number of ranks. */

static void must(fd_status status) {
  if (status == FD_OK) return;
  fprintf(stderr, "%s\n", fd_last_error());
  exit(1);
}

/* Loads the newest checkpoint, if there is one, and returns its step. */
static int64_t resume(fd_checkpointer* folder, const fd_checkpoint_items* items) {
  fd_checkpoint* newest;
  must(fd_checkpointer_find(folder, FD_CHECKPOINT_NEWEST, &newest));
  if (newest == NULL) return 0;
  fd_checkpoint_info info = {.struct_size = sizeof info};
  must(fd_checkpoint_get_info(newest, &info));
  must(fd_checkpointer_load(folder, newest, items, 0, NULL));
  fd_checkpoint_free(newest);
  return info.step;
}

/* Returns the step that it started from. */
static int64_t train_together(Model* model, int64_t steps, const char* path) {
  const fd_tensor weights = fd_host_vector(model->weights, WIDTH, FD_F32);
  const fd_tensor velocity = fd_host_vector(model->velocity, WIDTH, FD_F32);
  const fd_tensor grads = fd_host_vector(model->grads, WIDTH, FD_F32);

  fd_checkpoint_items* items;
  fd_checkpointer* folder;
  must(fd_checkpoint_items_new(&items));
  must(fd_checkpoint_items_add_tensor(items, "weights", &weights));
  must(fd_checkpoint_items_add_tensor(items, "velocity", &velocity));
  must(fd_checkpointer_open(NULL, path, NULL, &folder));
  const int64_t start = resume(folder, items);

  int64_t first, share;
  fd_grad_accum* mean;
  must(fd_shard_indices(NULL, BATCH, &first, &share));
  must(fd_grad_accum_new(NULL, &grads, 1, 1, &mean));

  for (int64_t step = start; step < steps; ++step) {
    /* Each micro-batch is weighted by its samples, so shares and micro-batches may be unequal. */
    for (int64_t done = 0; done < share; done += MICRO_BATCH) {
      const int64_t count = share - done < MICRO_BATCH ? share - done : MICRO_BATCH;
      backward(model, step * BATCH + first + done, count);
      must(fd_grad_accum_step(mean, &grads, 1, (double)count, NULL));
    }
    must(fd_grad_accum_finish(mean, &grads, 1, NULL, NULL));
    update(model);
    if ((step + 1) % 50 == 0) must(fd_checkpointer_save(folder, step + 1, items, NULL));
  }

  fd_grad_accum_free(mean);
  fd_checkpointer_close(folder);
  fd_checkpoint_items_free(items);
  return start;
}

int main(int argc, char** argv) {
  const long steps = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
  if (steps <= 0) return fprintf(stderr, "usage: %s FOLDER STEPS\n", argv[0]), 2;
  static Model together, alone;

  must(fd_init_from_env());
  const long start = train_together(&together, steps, argv[1]);
  if (start > steps) return fprintf(stderr, "%s is at step %ld already\n", argv[1], start), 2;

  train_alone(&alone, steps);
  for (int i = 0; i < WIDTH; ++i) {
    if (fabsf(together.weights[i] - alone.weights[i]) < 1e-4f) continue;
    fprintf(stderr, "weight %d is %g, not %g\n", i, together.weights[i], alone.weights[i]);
    return 1;
  }
  must(fd_print("steps %ld to %ld on %d ranks: as in one process, weight 7 is %.3f\n", start, steps,
                fd_size(NULL), together.weights[7]));
  must(fd_cleanup());
  return 0;
}
