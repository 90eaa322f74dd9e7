// Sums through NCCL's symmetric kernels, which read and write their peers' partial sums directly.
// The call is the ordinary one: NCCL takes those kernels for memory that is registered as a window.
#include <sys/mman.h>
#include <unistd.h>

#include "collective/nccl_path.h"
#include "worker/base/file.h"

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 27, 0)
struct window {
  struct collective collective;
  ncclWindow_t handle;
};

static void reduce_into(struct collective *collective, void *residual, size_t count) {
  collective_reduce_into(collective->beneath, residual, count);
}

static void close_window(struct collective *collective) {
  ncclWindow_t handle = ((struct window *)collective)->handle;
  if (handle) NCCL_CHECK(ncclCommWindowDeregister(nccl_communicator(collective->beneath), handle));
  free(collective);
}

static void queue_small_sum(void *context) {
  enum { COUNT = 8 };
  struct collective *nccl = context;
  collective_reduce_into(nccl, nccl->partial_sums, COUNT);
}

// NCCL grants windows that it will never use. The kernel that it puts in a graph tells.
static bool takes_symmetric_kernel(struct collective *nccl) {
  static const char KERNEL_PREFIX[] = "ncclSym";
  struct device *device = nccl->device;
  int drawing = memfd_create("graph", MFD_CLOEXEC);
  char *path = string_format("/proc/self/fd/%d", drawing);
  device->capture(device, queue_small_sum, nccl, path);
  device->drop_graphs(device);
  struct bytes text = {0};
  bool takes = file_read(path, MIB, &text, &(struct error){0}) &&
               memmem(text.items, text.count, KERNEL_PREFIX, strlen(KERNEL_PREFIX));
  array_free(&text);
  free(path);
  close(drawing);
  return takes;
}

struct collective *window_open(struct collective *nccl, struct error *why_not) {
  struct window *window = NEW(struct window, 1);
  window->collective = collective_over(nccl, PATH_WINDOW);
  window->collective.max_sum_bytes = SIZE_MAX;
  window->collective.reduce_into = reduce_into;
  window->collective.close = close_window;
  // Where windows are not offered, NCCL reports success and gives none.
  if (ncclCommWindowRegister(nccl_communicator(nccl), nccl->partial_sums, nccl_buffer_bytes(nccl),
                             &window->handle, NCCL_WIN_COLL_SYMMETRIC) != ncclSuccess)
    window->handle = NULL;
  if (!bootstrap_all(&nccl->ranks, window->handle != NULL))
    error_failure(why_not, "NCCL offers no window here");
  else if (!bootstrap_all(&nccl->ranks, takes_symmetric_kernel(nccl)))
    error_failure(why_not, "NCCL runs no symmetric kernel between these GPUs");
  else
    return &window->collective;
  close_window(&window->collective);
  return NULL;
}
#else
struct collective *window_open(struct collective *nccl, struct error *why_not) {
  (void)nccl;
  error_failure(why_not, "this program was built with an NCCL older than 2.27");
  return NULL;
}
#endif
