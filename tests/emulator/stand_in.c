/* A stand-in libcudart.so.13. It refuses what the real one would, and hands launches to a hook. */
#include "stand_in.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_CONFIGURATION = 9,
  NO_DRIVER = 35,
  INVALID_DEVICE_FUNCTION = 98,
  INVALID_DEVICE = 101,
  OUT_OF_RESOURCES = 701,
  LAUNCH_FAILURE = 719,
  NOT_WHILE_CAPTURING = 900,
  NOT_ON_THE_CAPTURED_STREAM = 906,
};
enum { DEFAULT_SHARED = 48 * 1024, REGISTER_FILE = 64 * 1024, BUCKETS = 1021 };

/* A C program, which sets nothing, finds one A100. */
StandIn stand_in = {.gpu_count = 1, .gpus = {{8, 0, 108, 166912, 167936}}};

static Kernel* kernels[BUCKETS];
static _Thread_local int chosen_device, last_error, capturing;
static _Thread_local Gpu* context; /* a GPU's record stands for its primary context */
static _Thread_local Launch pushed;

static int fail(int error) { return error ? (last_error = error) : SUCCESS; }

static int injected(const char* function, int attribute) {
  Failure* failure = &stand_in.failure;
  if (stand_in.gpu_count == 0) return NO_DRIVER;
  if (!failure->error || strcmp(failure->function, function) != 0) return SUCCESS;
  if (failure->attribute && failure->attribute != attribute) return SUCCESS;
  if (failure->skip-- > 0) return SUCCESS;
  int error = failure->error;
  failure->error = SUCCESS;
  return error;
}

#define REQUIRE(condition, error) \
  if (!(condition)) return fail(error)
#define ENTER_AS(function, attribute)                 \
  int injected_error = injected(function, attribute); \
  REQUIRE(!injected_error, injected_error)
#define ENTER() ENTER_AS(__func__, 0)

/* Errors */

static const struct {
  int code;
  const char *name, *text;
} errors[] = {
    {SUCCESS, "cudaSuccess", "no error"},
    {INVALID_VALUE, "cudaErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {INVALID_CONFIGURATION, "cudaErrorInvalidConfiguration", "invalid configuration argument"},
    {NO_DRIVER, "cudaErrorInsufficientDriver", "CUDA driver version is insufficient"},
    {INVALID_DEVICE_FUNCTION, "cudaErrorInvalidDeviceFunction", "invalid device function"},
    {INVALID_DEVICE, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {OUT_OF_RESOURCES, "cudaErrorLaunchOutOfResources", "too many resources requested for launch"},
    {LAUNCH_FAILURE, "cudaErrorLaunchFailure", "unspecified launch failure"},
    {NOT_WHILE_CAPTURING, "cudaErrorStreamCaptureUnsupported", "not permitted while capturing"},
    {NOT_ON_THE_CAPTURED_STREAM, "cudaErrorStreamCaptureImplicit", "not on the captured stream"},
    {-1, "cudaErrorUnknown", "unknown error"},
};

static int find_error(int code) {
  int index = 0;
  while (errors[index].code != code && errors[index].code != -1) index++;
  return index;
}

const char* cudaGetErrorName(int code) { return errors[find_error(code)].name; }
const char* cudaGetErrorString(int code) { return errors[find_error(code)].text; }
int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
  int error = last_error;
  last_error = SUCCESS;
  return error;
}

/* Devices. As from CUDA 12 on, choosing one creates its context, and so does a first launch. */

static int current_device(void) { return context ? context - stand_in.gpus : chosen_device; }

static void enter_context(int device) {
  context = &stand_in.gpus[device];
  stand_in.contexts |= 1 << device;
}

int cudaGetDeviceCount(int* count) {
  ENTER();
  *count = stand_in.gpu_count;
  return SUCCESS;
}

int cudaGetDevice(int* device) {
  ENTER();
  *device = current_device();
  return SUCCESS;
}

int cudaSetDevice(int device) {
  ENTER();
  REQUIRE(device >= 0 && device < stand_in.gpu_count, INVALID_DEVICE);
  enter_context(chosen_device = device);
  return SUCCESS;
}

int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  ENTER_AS(__func__, attribute);
  REQUIRE(device >= 0 && device < stand_in.gpu_count, INVALID_DEVICE);
  const Gpu* gpu = &stand_in.gpus[device];
  const int answers[] = {
      [8] = DEFAULT_SHARED,                  /* cudaDevAttrMaxSharedMemoryPerBlock */
      [16] = gpu->multiprocessors,           /* cudaDevAttrMultiProcessorCount */
      [75] = gpu->major,                     /* cudaDevAttrComputeCapabilityMajor */
      [76] = gpu->minor,                     /* cudaDevAttrComputeCapabilityMinor */
      [81] = gpu->shared_per_multiprocessor, /* cudaDevAttrMaxSharedMemoryPerMultiprocessor */
      [97] = gpu->shared_per_block,          /* cudaDevAttrMaxSharedMemoryPerBlockOptin */
  };
  REQUIRE(attribute == 76 || (attribute > 0 && attribute <= 97 && answers[attribute]),
          INVALID_VALUE);
  *value = answers[attribute];
  return SUCCESS;
}

/* The few functions of the driver that the units ask the runtime for. */

static int cuCtxGetCurrent(Gpu** current) {
  *current = context;
  return SUCCESS;
}

static int cuCtxSetCurrent(Gpu* current) {
  context = current;
  return SUCCESS;
}

static int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal;
  return ordinal >= 0 && ordinal < stand_in.gpu_count ? SUCCESS : INVALID_DEVICE;
}

static int cuDevicePrimaryCtxRetain(Gpu** primary, int device) {
  *primary = &stand_in.gpus[device];
  stand_in.contexts |= 1 << device;
  __atomic_fetch_add(&stand_in.retained, 1, __ATOMIC_RELAXED);
  return SUCCESS;
}

static int cuDevicePrimaryCtxRelease(int device) {
  __atomic_fetch_sub(&stand_in.retained, 1, __ATOMIC_RELAXED);
  return SUCCESS;
}

int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                     unsigned long long flags, int* status) {
  *function = NULL;
#define OFFER(offered) \
  if (strcmp(name, #offered) == 0) *function = offered
  OFFER(cuCtxGetCurrent);
  OFFER(cuCtxSetCurrent);
  OFFER(cuDeviceGet);
  OFFER(cuDevicePrimaryCtxRetain);
  OFFER(cuDevicePrimaryCtxRelease);
  return SUCCESS;
}

/* Kernels. nvcc's generated code registers each one when its library is loaded. */

void** __cudaRegisterFatBinary(void** wrapper) {
  void** module = malloc(sizeof *module); /* never freed, so that no two have the same address */
  *module = wrapper[1];                   /* the container, after a magic number and a version */
  return module;
}

void __cudaRegisterFatBinaryEnd(void** module) {}
void __cudaUnregisterFatBinary(void** module) {}
void __cudaRegisterVar(void** module, ...) {}
char __cudaInitModule(void** module) { return 1; }

/* Records are never removed: one for a library loaded later at the same address comes first. */
void __cudaRegisterFunction(void** module, const void* host_function, char* symbol,
                            const char* name, ...) {
  Kernel** bucket = &kernels[(uintptr_t)host_function % BUCKETS];
  Kernel* kernel = malloc(sizeof *kernel);
  *kernel = (Kernel){name, module, .host_function = host_function, .next = *bucket};
  *bucket = kernel;
}

static Kernel* find_kernel(const void* host_function) {
  Kernel* kernel = kernels[(uintptr_t)host_function % BUCKETS];
  while (kernel && kernel->host_function != host_function) kernel = kernel->next;
  enter_context(current_device());
  if (kernel && !kernel->registers && stand_in.hooks.describe) stand_in.hooks.describe(kernel);
  return kernel;
}

static int dynamic_shared_limit(const Kernel* kernel) {
  int raised = kernel->dynamic_shared_limit[current_device()];
  return raised ? raised : DEFAULT_SHARED - kernel->static_shared;
}

typedef struct { /* the leading fields of cudaFuncAttributes */
  size_t static_shared, constant, local;
  int max_threads, registers, ptx_version, binary_version, cache_mode, dynamic_shared_limit;
} KernelAttributes;

int cudaFuncGetAttributes(KernelAttributes* attributes, const void* host_function) {
  ENTER();
  const Kernel* kernel = find_kernel(host_function);
  REQUIRE(kernel, INVALID_DEVICE_FUNCTION);
  *attributes = (KernelAttributes){.static_shared = kernel->static_shared,
                                   .max_threads = 1024,
                                   .registers = kernel->registers ? kernel->registers : 128,
                                   .dynamic_shared_limit = dynamic_shared_limit(kernel)};
  return SUCCESS;
}

int cudaFuncSetAttribute(const void* host_function, int attribute, int value) {
  ENTER();
  Kernel* kernel = find_kernel(host_function);
  REQUIRE(kernel, INVALID_DEVICE_FUNCTION);
  REQUIRE(attribute == 8, INVALID_VALUE); /* cudaFuncAttributeMaxDynamicSharedMemorySize */
  int room = stand_in.gpus[current_device()].shared_per_block - kernel->static_shared;
  REQUIRE(value >= 0 && value <= room, INVALID_VALUE);
  kernel->dynamic_shared_limit[current_device()] = value;
  return SUCCESS;
}

/* Not CUDA's: a limit that one test has raised must not spare the next from raising it. */
void stand_in_forget_limits(void) {
  for (int bucket = 0; bucket < BUCKETS; ++bucket) {
    for (Kernel* kernel = kernels[bucket]; kernel; kernel = kernel->next) {
      memset(kernel->dynamic_shared_limit, 0, sizeof kernel->dynamic_shared_limit);
    }
  }
}

/* Launches */

int cudaLaunchKernel(const void* host_function, Dim3 grid, Dim3 block, void** arguments,
                     size_t shared, void* stream) {
  ENTER();
  Kernel* kernel = find_kernel(host_function);
  REQUIRE(kernel, INVALID_DEVICE_FUNCTION);
  uint64_t threads = (uint64_t)block.x * block.y * block.z;
  REQUIRE(threads >= 1 && threads <= 1024, INVALID_CONFIGURATION);
  REQUIRE(grid.x && grid.y && grid.z, INVALID_CONFIGURATION);
  REQUIRE(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535, INVALID_CONFIGURATION);
  REQUIRE(shared <= (size_t)dynamic_shared_limit(kernel), INVALID_VALUE);
  REQUIRE(threads * kernel->registers <= REGISTER_FILE, OUT_OF_RESOURCES);
  __atomic_fetch_add(&stand_in.launch_count, 1, __ATOMIC_RELAXED);
  Launch launch = {kernel, grid, block, shared, stream, arguments, current_device()};
  return stand_in.hooks.launch ? fail(stand_in.hooks.launch(&launch)) : SUCCESS;
}

/* The four calls that <<<...>>> becomes. */

unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared, void* stream) {
  pushed = (Launch){.grid = grid, .block = block, .dynamic_shared = shared, .stream = stream};
  return SUCCESS;
}

int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared, void** stream) {
  *grid = pushed.grid;
  *block = pushed.block;
  *shared = pushed.dynamic_shared;
  *stream = pushed.stream;
  return SUCCESS;
}

int __cudaGetKernel(const void** handle, const void* host_function) {
  *handle = host_function;
  return SUCCESS;
}

int __cudaLaunchKernel(const void* handle, Dim3 grid, Dim3 block, void** arguments, size_t shared,
                       void* stream) {
  return cudaLaunchKernel(handle, grid, block, arguments, shared, stream);
}

/* Memory, streams and graphs, for the tests' own use. A launch has ended when its call returns. */

#define ENTER_UNLESS_CAPTURING() \
  ENTER();                       \
  REQUIRE(!capturing, NOT_WHILE_CAPTURING)

int cudaMalloc(void** pointer, size_t size) {
  ENTER_UNLESS_CAPTURING();
  *pointer = stand_in.hooks.allocate ? stand_in.hooks.allocate(size) : malloc(size);
  return fail(*pointer ? SUCCESS : OUT_OF_MEMORY);
}

int cudaFree(void* pointer) {
  (stand_in.hooks.release ? stand_in.hooks.release : free)(pointer);
  return SUCCESS;
}

int cudaMemcpy(void* target, const void* source, size_t size, int direction) {
  ENTER_UNLESS_CAPTURING();
  memmove(target, source, size);
  return SUCCESS;
}

int cudaDeviceSynchronize(void) {
  ENTER_UNLESS_CAPTURING();
  return SUCCESS;
}

int cudaStreamCreate(uintptr_t* stream) {
  static uintptr_t last = 0x1000;
  *stream = last += 16;
  return SUCCESS;
}

int cudaStreamBeginCapture(void* stream, int mode) {
  ENTER_UNLESS_CAPTURING();
  REQUIRE(stream && stand_in.hooks.begin_capture, NOT_WHILE_CAPTURING);
  capturing = 1;
  stand_in.hooks.begin_capture(stream);
  return SUCCESS;
}

int cudaStreamEndCapture(void* stream, size_t* graph) {
  REQUIRE(capturing, INVALID_VALUE);
  capturing = 0;
  *graph = stand_in.hooks.end_capture();
  return SUCCESS;
}

int cudaGraphInstantiate(size_t* executable, size_t graph, unsigned long long flags) {
  *executable = graph;
  return SUCCESS;
}

int cudaGraphLaunch(size_t executable, void* stream) {
  ENTER_UNLESS_CAPTURING();
  stand_in.hooks.replay(executable);
  return SUCCESS;
}
