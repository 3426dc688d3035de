/* A comm plugin as someone wrote it for version 1.0, for two ranks that are threads. It is built
 * from the kept headers, and must work with every later library. Don't modernise it. */
#include <flexdist/comm_plugin.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct Letter {
  struct Letter* next;
  size_t size;
  char bytes[];
} Letter;

static const fd_services* services;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Letter* letters[2][FD_COMM_CHANNELS]; /* By sender. */

static fd_status probe(void* context, const fd_settings* settings, const char** detail) {
  (void)context, (void)settings;
  *detail = "two threads";
  return FD_OK;
}

static fd_status create(void* context, const fd_comm_setup* setup, void** comm,
                        fd_comm_flags* flags) {
  (void)context, (void)flags;
  if (setup->size != 2) return services->fail(FD_ERR_CONFIG, "it takes two ranks");
  *comm = letters[setup->rank];
  return FD_OK;
}

static void nothing(void* comm) { (void)comm; }

/* A send is done at once. A receive's handle is its descriptor and its place in the queue. */
typedef struct {
  fd_comm_op op;
  int place;
} Receive;
static int posted[2][FD_COMM_CHANNELS], taken[2][FD_COMM_CHANNELS];

static fd_status post(void* comm, const fd_comm_op* op, void** handle) {
  const size_t size = op->kind == FD_COMM_SEND ? sizeof(Letter) + op->count : sizeof(Receive);
  void* memory = calloc(1, size);
  if (memory == NULL) return services->fail(FD_ERR_OUT_OF_MEMORY, "no memory");
  if (op->kind == FD_COMM_RECV) {
    *(Receive*)memory = (Receive){*op, posted[op->peer][op->channel]++};
    *handle = memory;
    return FD_OK;
  }
  Letter* letter = memory;
  letter->size = op->count;
  memcpy(letter->bytes, op->in, letter->size);
  pthread_mutex_lock(&mutex);
  Letter** end = (Letter**)comm + op->channel;
  while (*end != NULL) end = &(*end)->next;
  *end = letter;
  pthread_mutex_unlock(&mutex);
  return FD_OK;
}

static fd_status test(void* comm, void* handle, fd_comm_progress* progress) {
  (void)comm;
  Receive* receive = handle;
  const int from = receive->op.peer, channel = receive->op.channel;
  pthread_mutex_lock(&mutex);
  Letter* letter = receive->place == taken[from][channel] ? letters[from][channel] : NULL;
  if (letter != NULL) letters[from][channel] = letter->next;
  pthread_mutex_unlock(&mutex);
  *progress = letter != NULL ? FD_PROGRESS_DONE : FD_PROGRESS_STALLED;
  if (letter == NULL) return FD_OK;
  ++taken[from][channel];
  memcpy(receive->op.out, letter->bytes, letter->size);
  free(letter);
  free(receive);
  return FD_OK;
}

static const fd_comm_table table = {sizeof table, create, nothing, post, test, nothing};
static const fd_plugin plugin = {sizeof plugin, FD_ABI_MAJOR, FD_ABI_MINOR, FD_PLUGIN_COMM, 0,
                                 "version_1",   NULL,         probe,        &table};

const fd_plugin* fd_plugin_entry(const fd_services* given) {
  services = given;
  return &plugin;
}
