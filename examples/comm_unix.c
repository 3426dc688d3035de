/* A comm plugin that can only send and receive bytes, over Unix sockets. The core builds every
 * collective, type and reduction on that, compares the ranks' calls, and names a rank that dies.
 *
 *   flexdist check -n 3 --comm ./libfd_comm_unix.so
 */
#define _GNU_SOURCE
#include <errno.h>
#include <flexdist/comm_plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { STREAM = SOCK_STREAM | SOCK_CLOEXEC };

static const fd_services* core;

/* On the wire it is its length and then its bytes, and `moved` counts both. */
typedef struct Message {
  struct Message *next, **queue;
  int socket, sending;
  char* data;
  uint64_t length, moved;
} Message;

/* Each peer and channel has a socket of its own, so that no message holds up another channel's. */
typedef struct {
  int socket;
  Message* queues[2]; /* Receives and sends, the oldest first. */
} Link;

typedef struct {
  int count;
  Link links[]; /* By peer * FD_COMM_CHANNELS + channel. */
} Comm;

static fd_status system_error(void) { return core->fail(FD_ERR_SYSTEM, strerror(errno)); }

static void drop_messages(void* self) {
  Comm* comm = self;
  for (int i = 0; i < 2 * comm->count; ++i) {
    for (Message **queue = &comm->links[i / 2].queues[i % 2], *first; (first = *queue);) {
      *queue = first->next;
      free(first);
    }
  }
}

static void destroy(void* self) {
  Comm* comm = self;
  for (int i = 0; i < comm->count; ++i) {
    if (comm->links[i].socket >= 0) close(comm->links[i].socket);
  }
  free(comm);
}

/* A rank dials the lower ranks before it publishes its own address. So once it has everyone's, its
 * callers are all waiting, and the only wait is the store's, which ends if a rank dies. */
static fd_status dial(Comm* comm, const fd_comm_setup* setup, int listener) {
  const fd_store* store = setup->store;
  for (int peer = 0; peer < setup->size; ++peer) {
    char key[16];
    snprintf(key, sizeof key, "%d", peer);
    struct sockaddr_un address;
    socklen_t length = sizeof address;
    if (getsockname(listener, (struct sockaddr*)&address, &length) != 0) return system_error();
    size_t size = length;
    const fd_status status = peer == setup->rank ? store->set(store->user, key, &address, size)
                                                 : store->get(store->user, key, setup->timeout_s,
                                                              &address, sizeof address, &size);
    if (status != FD_OK) return status;
    for (int channel = 0; peer < setup->rank && channel < FD_COMM_CHANNELS; ++channel) {
      const int me = setup->rank * FD_COMM_CHANNELS + channel, s = socket(AF_UNIX, STREAM, 0);
      comm->links[peer * FD_COMM_CHANNELS + channel].socket = s;
      if (s < 0 || connect(s, (struct sockaddr*)&address, size) != 0 ||
          send(s, &me, sizeof me, MSG_NOSIGNAL) < 0)
        return system_error();
    }
  }
  return FD_OK;
}

static fd_status answer(Comm* comm, int first, int listener) {
  for (int missing = comm->count - first; missing > 0;) {
    const int s = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (s < 0) return system_error();
    int link;
    struct ucred caller; /* Anyone on the host can dial, so other users are turned away. */
    socklen_t size = sizeof caller;
    if (getsockopt(s, SOL_SOCKET, SO_PEERCRED, &caller, &size) == 0 && caller.uid == geteuid() &&
        recv(s, &link, sizeof link, MSG_DONTWAIT) == sizeof link && link >= first &&
        link < comm->count) {
      comm->links[link].socket = s;
      --missing;
    } else {
      close(s);
    }
  }
  return FD_OK;
}

static fd_status create(void* context, const fd_comm_setup* setup, void** self,
                        fd_comm_flags* flags) {
  (void)context;
  if (setup->host_count > 1) return core->fail(FD_ERR_PLUGIN, "Unix sockets join only one host");
  const int count = setup->size * FD_COMM_CHANNELS;
  Comm* comm = malloc(sizeof *comm + count * sizeof(Link));
  if (comm == NULL) return system_error();
  comm->count = count;
  for (int i = 0; i < count; ++i) comm->links[i] = (Link){.socket = -1};

  const struct sockaddr any = {.sa_family = AF_UNIX}; /* Linux picks a name, with no file. */
  const int listener = socket(AF_UNIX, STREAM | SOCK_NONBLOCK, 0);
  const int listens =
      bind(listener, &any, sizeof any.sa_family) == 0 && listen(listener, count) == 0;
  fd_status status = listens ? dial(comm, setup, listener) : system_error();
  if (status == FD_OK) status = answer(comm, (setup->rank + 1) * FD_COMM_CHANNELS, listener);
  close(listener);
  if (status != FD_OK) return destroy(comm), status;
  *self = comm;
  *flags = FD_COMM_POLLED;
  return FD_OK;
}

static fd_status post(void* self, const fd_comm_op* op, void** handle) {
  Link* link = &((Comm*)self)->links[op->peer * FD_COMM_CHANNELS + op->channel];
  const int sending = op->kind == FD_COMM_SEND;
  Message *message = malloc(sizeof *message), **end = &link->queues[sending];
  if (message == NULL) return system_error();
  *message =
      (Message){NULL, end, link->socket, sending, sending ? (char*)op->in : op->out, op->count, 0};
  while (*end != NULL) end = &(*end)->next;
  *handle = *end = message;
  return FD_OK;
}

/* The core tests every pending message, so one that is not first in its queue just waits. */
static fd_status test(void* self, void* handle, fd_comm_progress* progress) {
  (void)self;
  Message* m = handle;
  const uint64_t header = sizeof m->length;
  *progress = FD_PROGRESS_STALLED;
  if (*m->queue != m) return FD_OK;
  while (m->moved < header || m->moved < header + m->length) {
    char* at = m->moved < header ? (char*)&m->length + m->moved : m->data + (m->moved - header);
    const size_t left = header + (m->moved < header ? 0 : m->length) - m->moved;
    const ssize_t n = m->sending ? send(m->socket, at, left, MSG_DONTWAIT | MSG_NOSIGNAL)
                                 : recv(m->socket, at, left, MSG_DONTWAIT);
    if (n < 0 && errno == EAGAIN) return FD_OK;
    if (n <= 0) return core->fail(FD_ERR_PEER_LOST, "a Unix socket was closed");
    m->moved += n;
    *progress = FD_PROGRESS_ADVANCED;
  }
  *m->queue = m->next;
  free(m);
  *progress = FD_PROGRESS_DONE;
  return FD_OK;
}

static fd_status probe(void* context, const fd_settings* settings, const char** detail) {
  (void)context, (void)settings;
  *detail = "Unix sockets, within one host";
  return FD_OK;
}

const fd_plugin* fd_plugin_entry(const fd_services* services) {
  static const fd_comm_table table = {.struct_size = sizeof table,
                                      .create = create,
                                      .destroy = destroy,
                                      .post = post,
                                      .test = test,
                                      .abort = drop_messages};
  static const fd_plugin plugin = {.struct_size = sizeof plugin,
                                   .abi_major = FD_ABI_MAJOR,
                                   .abi_minor = FD_ABI_MINOR,
                                   .kind = FD_PLUGIN_COMM,
                                   .name = "unix",
                                   .probe = probe,
                                   .table = &table};
  core = services;
  return &plugin;
}
