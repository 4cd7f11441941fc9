#include "base/finding.h"

namespace kbuild::gpu {
namespace {

constexpr struct {
  const char* name;
  Status status;
} kKinds[] = {
    {"OutOfBounds", kIllegalAddress},
    {"Misaligned", kMisalignedAddress},
    {"UseAfterFree", kIllegalAddress},
    {"UninitializedRead", kSuccess},
    {"SharedRace", kSuccess},
    {"GlobalRace", kSuccess},
    {"BarrierDivergence", kIllegalInstruction},
    {"Deadlock", kLaunchTimeout},
    {"InstructionLimit", kLaunchTimeout},
    {"Trap", kLaunchFailure},
    {"Unsupported", kNotSupported},
    {"InvalidPtx", kInvalidPtx},
};

}  // namespace

const char* name_of(Kind kind) { return kKinds[int(kind)].name; }
Status status_of(Kind kind) { return kKinds[int(kind)].status; }

void throw_unsupported(Pieces what) {
  throw Fault{{Kind::kUnsupported, text({"the virtual GPU does not implement ", text(what)})},
              kNotSupported};
}

void throw_invalid_ptx(u32 line, Pieces why) {
  throw Fault{{Kind::kInvalidPtx, text({"line ", line, " of the PTX: ", text(why)})}, kInvalidPtx};
}

}  // namespace kbuild::gpu
