/* A libcudart.so.13 in front of the virtual GPU, for what that lacks: several devices, and calls
   that fail on demand. Every function that is not defined here is the virtual GPU's own. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

enum { SUCCESS = 0, NO_DRIVER = 35, INVALID_DEVICE = 101, MAX_GPUS = 8 };

typedef struct {
  unsigned x, y, z;
} Dim3;

typedef const char* Gpu; /* its settings; their address stands for its primary context */

/* stand_in.py mirrors this, and says what each field means. */
struct {
  int gpu_count, imitated;
  Gpu gpus[MAX_GPUS];
  struct {
    char function[64];
    int attribute, skip, error;
  } failure;
  int takes_any_stream, contexts, retained;
  long launch_count;
} stand_in;

static _Thread_local int chosen_device, last_error;
static _Thread_local Gpu* context;
static _Thread_local void* launch_stream;

void kbuild_gpu_configure(const char* settings);

#define VIRTUAL(function)                          \
  ({                                               \
    static __typeof__(function)* next;             \
    if (!next) next = dlsym(RTLD_NEXT, #function); \
    next;                                          \
  })

/* Errors */

static int injected(const char* function, int attribute) {
  __typeof__(stand_in.failure)* failure = &stand_in.failure;
  if (stand_in.gpu_count == 0) return NO_DRIVER;
  if (!failure->error || strcmp(failure->function, function) != 0) return SUCCESS;
  if (failure->attribute && failure->attribute != attribute) return SUCCESS;
  if (failure->skip-- > 0) return SUCCESS;
  int error = failure->error;
  failure->error = SUCCESS;
  return error;
}

#define REQUIRE(condition, error) \
  if (!(condition)) return last_error = error
#define ENTER_AS(function, attribute)                 \
  int injected_error = injected(function, attribute); \
  REQUIRE(!injected_error, injected_error)
#define ENTER() ENTER_AS(__func__, 0)

int cudaPeekAtLastError(void) { return last_error ?: VIRTUAL(cudaPeekAtLastError)(); }

int cudaGetLastError(void) {
  int own = last_error, other = VIRTUAL(cudaGetLastError)();
  last_error = SUCCESS;
  return own ?: other;
}

/* Devices. As from CUDA 12 on, choosing one creates its context, and so does a first launch. */

static int exists(int device) { return device >= 0 && device < stand_in.gpu_count; }
static int current_device(void) { return context ? context - stand_in.gpus : chosen_device; }

/* The one virtual GPU plays each in turn. So no raised limit passes from one to the next. */
static void imitate(int device) {
  if (stand_in.imitated != device) kbuild_gpu_configure(stand_in.gpus[stand_in.imitated = device]);
}

static void enter_context(int device) {
  context = &stand_in.gpus[device];
  stand_in.contexts |= 1 << device;
  imitate(device);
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
  REQUIRE(exists(device), INVALID_DEVICE);
  enter_context(chosen_device = device);
  return SUCCESS;
}

int cudaDeviceGetAttribute(int* value, int attribute, int device) {
  ENTER_AS(__func__, attribute);
  REQUIRE(exists(device), INVALID_DEVICE);
  imitate(device);
  return VIRTUAL(cudaDeviceGetAttribute)(value, attribute, 0);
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
  return exists(ordinal) ? SUCCESS : INVALID_DEVICE;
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

/* Kernels */

int cudaFuncGetAttributes(void* attributes, const void* kernel) {
  ENTER();
  enter_context(current_device());
  return VIRTUAL(cudaFuncGetAttributes)(attributes, kernel);
}

int cudaFuncSetAttribute(const void* kernel, int attribute, int value) {
  ENTER();
  enter_context(current_device());
  return VIRTUAL(cudaFuncSetAttribute)(kernel, attribute, value);
}

int cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void** arguments, size_t shared,
                     void* stream) {
  ENTER();
  enter_context(current_device());
  launch_stream = stream;
  if (stand_in.takes_any_stream) stream = NULL;
  int status = VIRTUAL(cudaLaunchKernel)(kernel, grid, block, arguments, shared, stream);
  launch_stream = NULL;
  if (status == SUCCESS) __atomic_fetch_add(&stand_in.launch_count, 1, __ATOMIC_RELAXED);
  return status;
}

/* What <<<...>>> becomes. */
int __cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void** arguments, size_t shared,
                       void* stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

/* Not CUDA's: the stream that was given for the launch under way. */
void* stand_in_launch_stream(void) { return launch_stream; }
