#include "invocation.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <stdexcept>

namespace kbuild {
namespace {

// CUDA's two hosts pass arguments alike. The first floats go in eight registers of their own, the
// first integers and pointers in others, and the rest on the stack, in order, eight bytes each. A
// narrow value takes the low bits, and the callee ignores what it did not ask for. So one function
// type can call every export, and a wheel needs neither libffi nor generated code.
#if defined(__x86_64__)
constexpr int kIntegerRegisters = 6;
#elif defined(__AARCH64EL__)
constexpr int kIntegerRegisters = 8;
#else
#error "declared calls know the calling conventions of x86-64 and AArch64"
#endif
constexpr int kFloatRegisters = 8;
constexpr int kFewWords = 12, kAllWords = kIntegerRegisters + kMaxParameters;

// The float registers, the integer registers, and the stack.
template <int kWords>
using Frame = std::uint64_t[kFloatRegisters + kWords];

template <typename Type, std::size_t>
using Each = Type;

template <std::size_t... kFloat, std::size_t... kWord>
int call_with(void* address, const std::uint64_t* frame, std::index_sequence<kFloat...>,
              std::index_sequence<kWord...>) {
  double floats[kFloatRegisters];
  std::memcpy(floats, frame, sizeof(floats));
  using Function = int(Each<double, kFloat>..., Each<std::uint64_t, kWord>...);
  return reinterpret_cast<Function*>(address)(floats[kFloat]..., frame[kFloatRegisters + kWord]...);
}

template <int kWords>
int call_with(void* address, const std::vector<int>& places, const Value* slots) {
  Frame<kWords> frame = {};
  for (const int place : places) frame[place] = static_cast<std::uint64_t>(*slots++);
  return call_with(address, frame, std::make_index_sequence<kFloatRegisters>(),
                   std::make_index_sequence<kWords>());
}

void* required_symbol(const FindSymbol& find, const char* name) {
  if (void* address = find(name)) return address;
  throw std::invalid_argument(std::string("the unit does not export ") + name);
}

void take_gil_back(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    // Python is ending, and ends a daemon thread by unwinding it. Our destructors need the GIL.
    for (;;) pause();
  }
}

}  // namespace

Invocation::Invocation(const Table& table, const FindSymbol& find, const char* name,
                       const char* descriptor)
    : name_(name),
      address_(required_symbol(find, name)),
      hooks_(&loader_hooks(
          reinterpret_cast<const KbuildDescriptor* (*)()>(required_symbol(find, descriptor))())),
      runtime_(table.on_gpu ? CudaRuntime(find, name) : CudaRuntime()),
      returns_status_(table.returns_status) {
  int floats = 0, integers = 0, stacked = 0;
  for (const bool is_float : table.is_float) {
    if (is_float && floats < kFloatRegisters) {
      places_.push_back(floats++);
    } else if (!is_float && integers < kIntegerRegisters) {
      places_.push_back(kFloatRegisters + integers++);
    } else {
      places_.push_back(kFloatRegisters + kIntegerRegisters + stacked++);
    }
  }
  word_count_ = kIntegerRegisters + stacked;
}

void Invocation::run(const Value* slots, std::optional<int> gpu) const {
  PyThreadState* thread = PyEval_SaveThread();
  hooks_->descriptor.take_error();  // one that a caller by address left is not this call's
  hooks_->set_quiet(true);
  const std::optional<Failure> failure = guarded(slots, gpu);
  hooks_->set_quiet(false);
  take_gil_back(thread);
  if (failure) throw *failure;
}

std::optional<Failure> Invocation::guarded(const Value* slots, std::optional<int> gpu) const {
  try {
    std::optional<OnDevice> on_device;
    std::string no_gpu;  // which matters only if the export needs one
    try {
      if (gpu && runtime_.is_linked()) on_device.emplace(runtime_, *gpu);
    } catch (const NoGpu& absence) {
      no_gpu = "; " + absence.reason;
    }
    const int status = call(slots);
    const char* error = hooks_->descriptor.take_error();
    if (returns_status_ ? status == 0 : !error) return std::nullopt;
    return Failure{name_, (error ? error : spell_status(status)) + no_gpu, status};
  } catch (const Failure& failure) {
    return failure;
  } catch (const std::exception& exception) {
    return Failure{name_, exception.what()};
  } catch (const char* text) {
    return Failure{name_, text};
  } catch (const std::string& text) {
    return Failure{name_, text};
  } catch (...) {
    return Failure{name_, "it threw a C++ exception that is no std::exception"};
  }
}

std::string Invocation::spell_status(int status) const {
  const std::string name = runtime_.name_of(status);
  return "it returned status " + spell(status) + (name.empty() ? "" : ", " + name);
}

int Invocation::call(const Value* slots) const {
  const int result = word_count_ <= kFewWords ? call_with<kFewWords>(address_, places_, slots)
                                              : call_with<kAllWords>(address_, places_, slots);
  return returns_status_ ? result : 0;
}

}  // namespace kbuild
