// A GPU as a device: memory, the stream, fences and graphs.
#include <stdio.h>

#include "kernels/cuda/cuda.h"
#include "worker/base/array.h"

enum { MIN_COMPUTE_MAJOR = 8, HOPPER_MAJOR = 9 };

struct gpu {
  struct cuda_device cuda;
  int ordinal;
  cudaEvent_t fences[DEVICE_FENCES];
  struct ARRAY_OF(void *) allocations, pinned, graphs;
};

static struct gpu *gpu_of(struct device *device) {
  return (struct gpu *)device;
}

void cuda_check(cudaError_t status, const char *call) {
  if (status != cudaSuccess) fatal("CUDA error: %s, in %s", cudaGetErrorString(status), call);
}

static void adopt(struct device *device) {
  CUDA_CHECK(cudaSetDevice(gpu_of(device)->ordinal));
}

static bool allocated(cudaError_t status) {
  if (status != cudaErrorMemoryAllocation) cuda_check(status, "an allocation");
  return cudaGetLastError() == cudaSuccess;
}

static void *allocate(struct device *device, size_t bytes) {
  void *memory;
  if (!allocated(cudaMalloc(&memory, MAX(bytes, 1)))) return NULL;
  array_push(&gpu_of(device)->allocations, memory);
  // All ones is NaN in every format, so that reading what was never written cannot go unnoticed.
  CUDA_CHECK(cudaMemsetAsync(memory, 0xff, bytes, cudaStreamPerThread));
  CUDA_CHECK(cudaStreamSynchronize(cudaStreamPerThread));
  return memory;
}

static void release(struct device *device, void *memory) {
  array_remove(&gpu_of(device)->allocations, memory);
  CUDA_CHECK(cudaFree(memory));
}

static void *allocate_pinned(struct device *device, size_t bytes) {
  void *memory;
  if (!allocated(cudaMallocHost(&memory, MAX(bytes, 1)))) return NULL;
  array_push(&gpu_of(device)->pinned, memory);
  return memory;
}

static uint64_t free_bytes(struct device *device) {
  (void)device;
  size_t available, total;
  CUDA_CHECK(cudaMemGetInfo(&available, &total));
  return available;
}

static void copy(struct device *device, void *to, const void *from, size_t bytes) {
  CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cuda_lend_stream(device)));
}

static void upload(struct device *device, void *to, const void *from, size_t bytes) {
  adopt(device);
  CUDA_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread));
  CUDA_CHECK(cudaStreamSynchronize(cudaStreamPerThread));
}

static void signal_fence(struct device *device, int fence) {
  CUDA_CHECK(cudaEventRecord(gpu_of(device)->fences[fence], cuda_lend_stream(device)));
}

static void wait_fence(struct device *device, int fence) {
  CUDA_CHECK(cudaEventSynchronize(gpu_of(device)->fences[fence]));
}

static struct device_graph *capture(struct device *device, void (*queue_work)(void *context),
                                    void *context, const char *dot_path) {
  cudaStream_t stream = cuda_lend_stream(device);
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CUDA_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  queue_work(context);
  CUDA_CHECK(cudaStreamEndCapture(cuda_lend_stream(device), &graph));
  if (dot_path && cudaGraphDebugDotPrint(graph, dot_path, 0) != cudaSuccess)
    fatal("cannot draw the graph to %s", dot_path);
  CUDA_CHECK(cudaGraphInstantiate(&executable, graph, 0));
  CUDA_CHECK(cudaGraphDestroy(graph));
  // Takes the graph's device memory now rather than at its first replay.
  CUDA_CHECK(cudaGraphUpload(executable, stream));
  array_push(&gpu_of(device)->graphs, (void *)executable);
  return (struct device_graph *)executable;
}

static void replay(struct device *device, struct device_graph *graph) {
  CUDA_CHECK(cudaGraphLaunch((cudaGraphExec_t)graph, cuda_lend_stream(device)));
}

static void drop_graphs(struct device *device) {
  struct gpu *gpu = gpu_of(device);
  device_synchronize(device);
  for (size_t i = 0; i < gpu->graphs.count; i++)
    CUDA_CHECK(cudaGraphExecDestroy(gpu->graphs.items[i]));
  array_free(&gpu->graphs);
}

static void close_device(struct device *device) {
  struct gpu *gpu = gpu_of(device);
  drop_graphs(device);
  cublas_close(gpu->cuda.cublas);
  for (size_t i = 0; i < gpu->allocations.count; i++)
    CUDA_CHECK(cudaFree(gpu->allocations.items[i]));
  for (size_t i = 0; i < gpu->pinned.count; i++) CUDA_CHECK(cudaFreeHost(gpu->pinned.items[i]));
  for (int i = 0; i < DEVICE_FENCES; i++) CUDA_CHECK(cudaEventDestroy(gpu->fences[i]));
  CUDA_CHECK(cudaStreamDestroy(gpu->cuda.stream));
  array_free(&gpu->allocations);
  array_free(&gpu->pinned);
  free(gpu);
}

int cuda_device_count(struct error *why_none) {
  int count = 0, driver_version = 0;
  cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess && count > 0) return count;
  cudaDriverGetVersion(&driver_version);
  error_input(why_none, "%s",
              driver_version ? cudaGetErrorString(status) : "no NVIDIA driver is installed");
  return 0;
}

uint64_t cuda_device_identity(int ordinal) {
  struct cudaDeviceProp properties;
  CUDA_CHECK(cudaGetDeviceProperties(&properties, ordinal));
  uint64_t halves[2];
  memcpy(halves, &properties.uuid, sizeof halves);
  return hash_step(halves[0], halves[1]);
}

struct device *cuda_device_open(enum dtype checkpoint_dtype, int ordinal, struct error *error) {
  struct cudaDeviceProp properties;
  cudaError_t status = cudaSetDevice(ordinal);
  if (status == cudaSuccess) status = cudaGetDeviceProperties(&properties, ordinal);
  if (status != cudaSuccess) {
    error_failure(error, "cannot use GPU %d: %s", ordinal, cudaGetErrorString(status));
    return NULL;
  }
  if (properties.major < MIN_COMPUTE_MAJOR) {
    error_input(error, "GPU %d (%s) has compute capability %d.%d, below %d.0; try --device cpu",
                ordinal, properties.name, properties.major, properties.minor, MIN_COMPUTE_MAJOR);
    return NULL;
  }

  struct gpu *gpu = NEW(struct gpu, 1);
  enum dtype dtype = checkpoint_dtype == DTYPE_F16 ? DTYPE_F16 : DTYPE_BF16;
  gpu->cuda.device = (struct device){
      .kind = DEVICE_CUDA,
      .kernels = &CUDA_KERNELS,
      .card_bytes = properties.totalGlobalMem,
      .weight_dtype = dtype,
      .activation_dtype = dtype,
      .packs_weights = properties.major == HOPPER_MAJOR,
      .adopt = adopt,
      .allocate = allocate,
      .release = release,
      .allocate_pinned = allocate_pinned,
      .free_bytes = free_bytes,
      .copy = copy,
      .upload = upload,
      .pack = cuda_pack,
      .signal = signal_fence,
      .wait = wait_fence,
      .capture = capture,
      .replay = replay,
      .drop_graphs = drop_graphs,
      .close = close_device,
  };
  snprintf(gpu->cuda.device.name, DEVICE_NAME_BYTES, "cuda:%d (%.80s, PCI %04x:%02x:%02x)", ordinal,
           properties.name, properties.pciDomainID, properties.pciBusID, properties.pciDeviceID);
  CUDA_CHECK(cudaDeviceGetPCIBusId(gpu->cuda.device.bus_id, DEVICE_BUS_ID_BYTES, ordinal));
  gpu->ordinal = ordinal;
  gpu->cuda.sm_count = properties.multiProcessorCount;
  gpu->cuda.sm_shared_bytes = properties.sharedMemPerMultiprocessor;
  gpu->cuda.block_shared_bytes = properties.sharedMemPerBlockOptin;
  gpu->cuda.is_hopper_or_later = properties.major >= HOPPER_MAJOR;
  gpu->cuda.has_warpgroups = properties.major == HOPPER_MAJOR;
  CUDA_CHECK(cudaStreamCreateWithFlags(&gpu->cuda.stream, cudaStreamNonBlocking));
  // The next step is already queued while the host waits, so it can afford to sleep.
  for (int i = 0; i < DEVICE_FENCES; i++)
    CUDA_CHECK(
        cudaEventCreateWithFlags(&gpu->fences[i], cudaEventBlockingSync | cudaEventDisableTiming));
  return &gpu->cuda.device;
}
