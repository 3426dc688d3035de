/* A program as someone wrote it for version 1.0: two threads average a gradient and take a step.
 * It is built from the kept headers, and must work with every later library. Don't modernise it.
 * Arguments: the comm plugin, and a rendezvous. */
#include <flexdist/fd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

static char** arguments;

static void expect(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d failed; the last error is: %s\n", line, fd_last_error());
  exit(1);
}
#define EXPECT(condition) expect(condition, __LINE__)
#define TRY(call) EXPECT((call) == FD_OK)

static fd_status descend(void* user, const fd_slice* slice) {
  (void)user;
  *(float*)slice->value->data -= (float)slice->lr * *(const float*)slice->grad->data;
  return FD_OK;
}

static void train(fd_group* group) {
  float weight = 10, gradient = 2 + 4 * (float)fd_rank(group);
  const fd_tensor value = fd_host_vector(&weight, 1, FD_F32);
  const fd_tensor grad = fd_host_vector(&gradient, 1, FD_F32);
  const fd_param param = {sizeof param, "w", FD_F32, 1, {1}, .value = &value, .grad = &grad};
  const fd_reducer_options mean = {sizeof mean, FD_AVG};
  const fd_optimizer_options own = {sizeof own, FD_OPTIMIZER_CUSTOM, .update = descend};
  fd_params* params;
  fd_reducer* reducer;
  fd_optimizer* optimizer;
  TRY(fd_params_new(group, NULL, &params));
  TRY(fd_params_add(params, &param, NULL));
  TRY(fd_params_commit(params));
  TRY(fd_reducer_new(params, &mean, &reducer));
  TRY(fd_optimizer_new(params, &own, &optimizer));
  TRY(fd_reducer_begin(reducer, 1));
  TRY(fd_reducer_ready(reducer, 0, NULL));
  TRY(fd_reducer_finish(reducer, NULL));
  TRY(fd_optimizer_step(optimizer, 0.5, NULL));
  EXPECT(weight == 8);
  fd_optimizer_free(optimizer);
  fd_reducer_free(reducer);
  fd_params_free(params);
}

static void* run_rank(void* rank) {
  const fd_group_options options = {sizeof options,       2,
                                    *(int*)rank,          .rendezvous = arguments[2],
                                    .comm = arguments[1], .timeout_s = 60};
  fd_group* group;
  TRY(fd_group_create(&options, &group));
  fd_config config = {sizeof config};
  TRY(fd_get_config(group, &config));
  EXPECT(config.world_size == 2 && config.rank == options.rank && config.timeout_s == 60);

  double number = 1 + options.rank;
  const fd_tensor tensor = fd_host_vector(&number, 1, FD_F64);
  fd_request* request;
  const fd_call call = {sizeof call, &request, .scale = 0.5, .label = "number"};
  TRY(fd_all_reduce(group, &tensor, FD_SUM, &call));
  TRY(fd_request_wait(request));
  fd_request_free(request);
  EXPECT(number == 1.5);

  train(group);
  TRY(fd_group_free(group));
  return NULL;
}

int main(int argc, char** argv) {
  EXPECT(argc == 3);
  arguments = argv;
  int ranks[] = {0, 1};
  pthread_t other;
  EXPECT(pthread_create(&other, NULL, run_rank, &ranks[1]) == 0);
  run_rank(&ranks[0]);
  return pthread_join(other, NULL);
}
