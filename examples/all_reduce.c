/* The smallest flexdist program: each rank has a vector, and all end with the sum.
 *
 *   flexdist run -n 3 ./all_reduce
 */
#include <flexdist/fd.h>
#include <stdio.h>
#include <stdlib.h>

static void must(fd_status status) {
  if (status == FD_OK) return;
  fprintf(stderr, "%s\n", fd_last_error());
  exit(1);
}

int main(void) {
  must(fd_init_from_env());
  const int rank = fd_rank(NULL), size = fd_size(NULL); /* A NULL group is the world. */

  int32_t values[] = {1, rank};
  const fd_tensor tensor = fd_host_vector(values, 2, FD_I32);
  must(fd_all_reduce(NULL, &tensor, FD_SUM, NULL)); /* With no options, it blocks. */

  if (values[0] != size || values[1] != size * (size - 1) / 2) {
    fprintf(stderr, "rank %d has the wrong sums %d and %d\n", rank, values[0], values[1]);
    return 1;
  }
  must(fd_print("%d ranks, whose numbers add up to %d\n", values[0], values[1]));
  must(fd_cleanup());
  return 0;
}
