// The names of errors, and the last one.
#include "api/entry.h"

namespace kbuild::gpu {
namespace {

constexpr struct ErrorText {
  int status;
  const char *runtime_name, *driver_name, *meaning;
} kErrors[] = {
    {kSuccess, "cudaSuccess", "CUDA_SUCCESS", "no error"},
    {kInvalidValue, "cudaErrorInvalidValue", "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {kOutOfMemory, "cudaErrorMemoryAllocation", "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {kNotInitialized, "cudaErrorInitializationError", "CUDA_ERROR_NOT_INITIALIZED",
     "initialization error"},
    {kInvalidConfiguration, "cudaErrorInvalidConfiguration", nullptr,
     "invalid configuration argument"},
    {kInvalidPitch, "cudaErrorInvalidPitchValue", nullptr, "invalid pitch argument"},
    {kInvalidSymbol, "cudaErrorInvalidSymbol", nullptr, "invalid device symbol"},
    {kInvalidDirection, "cudaErrorInvalidMemcpyDirection", nullptr, "invalid direction of a copy"},
    {35, "cudaErrorInsufficientDriver", nullptr, "the driver is too old for the runtime"},
    {kInvalidFunction, "cudaErrorInvalidDeviceFunction", nullptr, "invalid device function"},
    {kNoDevice, "cudaErrorNoDevice", "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {kInvalidDevice, "cudaErrorInvalidDevice", "CUDA_ERROR_INVALID_DEVICE",
     "invalid device ordinal"},
    {kInvalidImage, "cudaErrorInvalidKernelImage", "CUDA_ERROR_INVALID_IMAGE",
     "the GPU code is invalid"},
    {kInvalidContext, "cudaErrorDeviceUninitialized", "CUDA_ERROR_INVALID_CONTEXT",
     "invalid device context"},
    {kNoImageForDevice, "cudaErrorNoKernelImageForDevice", "CUDA_ERROR_NO_BINARY_FOR_GPU",
     "there is no PTX that the virtual GPU can run"},
    {kInvalidPtx, "cudaErrorInvalidPtx", "CUDA_ERROR_INVALID_PTX", "the PTX is malformed"},
    {kFileNotFound, "cudaErrorFileNotFound", "CUDA_ERROR_FILE_NOT_FOUND", "file not found"},
    {kInvalidHandle, "cudaErrorInvalidResourceHandle", "CUDA_ERROR_INVALID_HANDLE",
     "invalid resource handle"},
    {kIllegalState, "cudaErrorIllegalState", "CUDA_ERROR_ILLEGAL_STATE",
     "the call is not possible in this state"},
    {kNotFound, "cudaErrorSymbolNotFound", "CUDA_ERROR_NOT_FOUND", "named symbol not found"},
    {600, "cudaErrorNotReady", "CUDA_ERROR_NOT_READY", "device not ready"},
    {kIllegalAddress, "cudaErrorIllegalAddress", "CUDA_ERROR_ILLEGAL_ADDRESS",
     "an illegal memory access was encountered"},
    {kOutOfResources, "cudaErrorLaunchOutOfResources", "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES",
     "too many resources requested for launch"},
    {kLaunchTimeout, "cudaErrorLaunchTimeout", "CUDA_ERROR_LAUNCH_TIMEOUT", "a kernel did not end"},
    {kAssertFailed, "cudaErrorAssert", "CUDA_ERROR_ASSERT", "device-side assert triggered"},
    {kAlreadyRegistered, "cudaErrorHostMemoryAlreadyRegistered",
     "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", "the memory is registered already"},
    {kNotRegistered, "cudaErrorHostMemoryNotRegistered", "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED",
     "the memory is not registered"},
    {kIllegalInstruction, "cudaErrorIllegalInstruction", "CUDA_ERROR_ILLEGAL_INSTRUCTION",
     "an illegal instruction was encountered"},
    {kMisalignedAddress, "cudaErrorMisalignedAddress", "CUDA_ERROR_MISALIGNED_ADDRESS",
     "misaligned address"},
    {kLaunchFailure, "cudaErrorLaunchFailure", "CUDA_ERROR_LAUNCH_FAILED",
     "unspecified launch failure"},
    {kCooperativeLaunchTooLarge, "cudaErrorCooperativeLaunchTooLarge",
     "CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE", "too many blocks in cooperative launch"},
    {kNotSupported, "cudaErrorNotSupported", "CUDA_ERROR_NOT_SUPPORTED",
     "not supported by the virtual GPU"},
    {kNotWhileCapturing, "cudaErrorStreamCaptureUnsupported",
     "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED", "not permitted while capturing"},
    {kCaptureInvalidated, "cudaErrorStreamCaptureInvalidated",
     "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED", "an earlier error has ended the capture"},
    {kCaptureUnmatched, "cudaErrorStreamCaptureUnmatched", "CUDA_ERROR_STREAM_CAPTURE_UNMATCHED",
     "the capture began on another stream"},
    {kCaptureUnjoined, "cudaErrorStreamCaptureUnjoined", "CUDA_ERROR_STREAM_CAPTURE_UNJOINED",
     "the capture has work that was not joined"},
    {kCaptureIsolation, "cudaErrorStreamCaptureIsolation", "CUDA_ERROR_STREAM_CAPTURE_ISOLATION",
     "a capture may not wait for work outside it"},
    {kCaptureImplicit, "cudaErrorStreamCaptureImplicit", "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
     "the legacy stream would wait for a capture"},
    {kGraphUpdateFailure, "cudaErrorGraphExecUpdateFailure", "CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE",
     "the graph has another shape"},
    {kUnknownError, "cudaErrorUnknown", "CUDA_ERROR_UNKNOWN", "unknown error"},
};

const ErrorText& text_of(int status) {
  static constexpr ErrorText kUnrecognised = {-1, "unrecognized error code", nullptr,
                                              "unrecognized error code"};
  for (const ErrorText& error : kErrors) {
    if (error.status == status) return error;
  }
  return kUnrecognised;
}

}  // namespace

EXPORT const char* cudaGetErrorName(int status) { return text_of(status).runtime_name; }
EXPORT const char* cudaGetErrorString(int status) { return text_of(status).meaning; }

EXPORT int cuGetErrorName(int status, const char** name) {
  return locked_call([&] { require(out(name) = text_of(status).driver_name); });
}

EXPORT int cuGetErrorString(int status, const char** meaning) {
  return locked_call([&] {
    require(out(meaning) = text_of(status).driver_name ? text_of(status).meaning : nullptr);
  });
}

EXPORT int cudaPeekAtLastError() { return last_error; }

EXPORT int cudaGetLastError() {
  const Status error = last_error;
  // A fault that a call has returned cannot be cleared.
  locked_call([&] { last_error = error == sticky_error() ? error : kSuccess; });
  return error;
}

}  // namespace kbuild::gpu
