// What the checks find, and the errors that CUDA's calls return.
#pragma once

#include <string>

#include "base/text.h"

namespace kbuild::gpu {

enum class Kind {
  kOutOfBounds,
  kMisaligned,
  kUseAfterFree,
  kUninitializedRead,
  kSharedRace,
  kGlobalRace,
  kBarrierDivergence,
  kDeadlock,
  kInstructionLimit,
  kTrap,
  kUnsupported,
  kInvalidPtx,
};

// The runtime and the driver give these the same numbers.
enum Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kInvalidConfiguration = 9,
  kInvalidPitch = 12,
  kInvalidSymbol = 13,
  kInvalidDirection = 21,
  kInvalidFunction = 98,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kInvalidContext = 201,
  kNoImageForDevice = 209,
  kInvalidPtx = 218,
  kFileNotFound = 301,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kIllegalAddress = 700,
  kOutOfResources = 701,
  kLaunchTimeout = 702,
  kAssertFailed = 710,
  kAlreadyRegistered = 712,
  kNotRegistered = 713,
  kIllegalInstruction = 715,
  kMisalignedAddress = 716,
  kLaunchFailure = 719,
  kCooperativeLaunchTooLarge = 720,
  kNotSupported = 801,
  kNotWhileCapturing = 900,
  kCaptureInvalidated = 901,
  kCaptureUnmatched = 903,
  kCaptureUnjoined = 904,
  kCaptureIsolation = 905,
  kCaptureImplicit = 906,
  kGraphUpdateFailure = 910,
  kUnknownError = 999,
};

struct Finding {
  Kind kind;
  std::string message;
  std::string kernel = {};  // empty, like the file, where there is none
  std::string file = {};
  u32 line = 0;
};

// Thrown: a finding that ends the launch or the call.
struct Fault {
  Finding finding;
  Status status;
};

[[noreturn]] void throw_unsupported(Pieces what);
[[noreturn]] void throw_invalid_ptx(u32 line, Pieces why);

// A call that is merely refused throws its Status.
inline void require(bool condition, Status otherwise = kInvalidValue) {
  if (!condition) throw otherwise;
}

const char* name_of(Kind kind);
Status status_of(Kind kind);

}  // namespace kbuild::gpu
