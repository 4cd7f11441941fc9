#include "host/libraries.h"

#include <algorithm>
#include <set>

#include "base/settings.h"
#include "host/fatbins.h"
#include "host/properties.h"
#include "host/provenance.h"
#include "memory/heap.h"

namespace kbuild::gpu {
namespace {

constexpr u32 kGuessedRegisters = 32, kRegisterUnit = 8, kSharedUnit = 128;

std::set<const void*>& all_kernels() {
  static auto* const kernels = new std::set<const void*>;
  return *kernels;
}

}  // namespace

const Program& Kernel::program() {
  if (decoded) return *decoded;
  try {
    const auto& functions = library->module().syntax.functions;
    const auto found = functions.find(symbol);
    if (found == functions.end() || !found->second.is_defined)
      throw_unsupported({"kernels that have no PTX"});
    decoded = decode(library->module(), found->second);
  } catch (Fault& fault) {
    fault.finding.kernel = demangled(symbol);
    throw;
  }
  return *decoded;
}

u32 Kernel::registers() {
  if (known_registers) return known_registers;
  program();
  const auto known = library->registers.find(symbol);
  const u32 count = known == library->registers.end() ? kGuessedRegisters : known->second;
  return known_registers = std::max(count, 1u);
}

u32 Kernel::most_threads() {
  const u64 bound = program().kernel().most_threads;
  const u32 fitting = kRegisterFile / round_up(registers(), kRegisterUnit) / kLanes * kLanes;
  return std::min<u64>({kMostThreads, fitting, bound ? bound : kMostThreads});
}

u32 Kernel::dynamic_shared_limit() {
  return raised_shared_limit.value_or(kDefaultShared -
                                      std::min(program().static_shared, kDefaultShared));
}

void Kernel::raise_dynamic_shared_limit(int bytes) {
  require(bytes >= 0 && u64(bytes) + program().static_shared <= shared_of_a_block());
  raised_shared_limit = bytes;
}

u32 Kernel::blocks_per_multiprocessor(u64 threads, u64 dynamic_shared) {
  require(threads > 0);
  if (threads > most_threads() || dynamic_shared > dynamic_shared_limit()) return 0;
  const u64 whole_warps = round_up(threads, kLanes);
  const u64 shared =
      round_up(program().static_shared + dynamic_shared + kReservedShared, kSharedUnit);
  return std::min({settings().blocks_per_multiprocessor,
                   settings().threads_per_multiprocessor / whole_warps,
                   kRegisterFile / (whole_warps * round_up(registers(), kRegisterUnit)),
                   settings().shared_per_multiprocessor / shared});
}

Library& Library::of_fatbin(const void* image) {
  Library& library = *new Library;
  library.fatbin_ = fatbin_in(image);
  library.linked_ = is_linked(image);
  library.module_.library = watched_file_at(library.fatbin_);
  return library;
}

Library& Library::load(const void* image) {
  require(image);
  Library& library = of_fatbin(image);
  const void* fatbin = library.fatbin_;
  if (!fatbin) {
    const auto* source = static_cast<const char*>(image);
    if (!std::strncmp(source, "\177ELF", 4)) throw_unsupported({"cubins, which have no PTX"});
    library.module_.source = source;
    library.module_.library = watched_file_at(source);
  }
  for (const auto& [name, function] : library.module().syntax.functions) {
    try {  // text may be written by hand, and its mistakes should show when it is loaded
      if (!fatbin && function.is_kernel && function.is_defined) library.kernel(name).program();
    } catch (const Fault& fault) {
      if (fault.finding.kind != Kind::kUnsupported) throw;
    }
  }
  return library;
}

void Library::unpack() try {
  const Unpacked& unpacked = unpack_fatbin(fatbin_);
  module_.source = unpacked.ptx;
  registers = unpacked.registers;
} catch (Fault& fault) {
  if (linked_ && fault.status == kNoImageForDevice) {
    fault.finding.message =
        "it is relocatable device code, whose linking keeps no PTX; build it without `-rdc=true`, "
        "`-dc` or CMake's CUDA_SEPARABLE_COMPILATION";
  }
  throw;
}

const Module& Library::module() {
  if (failure_) throw *failure_;
  if (loaded_) return module_;
  try {
    if (fatbin_) unpack();
    module_.syntax = parse_module(module_.source);
    if (!runs_target(module_.syntax.target)) {
      throw Fault{{Kind::kUnsupported, text({"the PTX is for ", module_.syntax.target, ", which ",
                                             settings().name, " cannot run"})},
                  kNoImageForDevice};
    }
    place_variables();
  } catch (const Fault& fault) {
    failure_ = fault;
    throw;
  }
  loaded_ = true;
  return module_;
}

void Library::place_variables() {
  for (const auto& [name, function] : module_.syntax.functions) {
    module_.addresses[name] = u64{kFunctionWindow} << 32 | 16 * module_.addressed.size();
    module_.addressed.push_back(&function);
  }
  std::vector<std::pair<const Variable*, Region*>> placed;
  for (const Variable& variable : module_.syntax.variables) {
    if (variable.external || variable.space == Space::kShared) continue;
    const Region::Kind kind = variable.managed                     ? Region::kManaged
                              : variable.space == Space::kConstant ? Region::kConstant
                                                                   : Region::kDevice;
    placed.emplace_back(&variable, &heap().allocate(kind, variable.size, demangled(variable.name)));
    module_.addresses[variable.name] = placed.back().second->address;
  }
  for (const auto& [variable, region] : placed) {
    u8* bytes = region->bytes_of_page(0);
    if (variable->managed) std::memset(bytes, 0, variable->size);
    for (u64 page = 0; page < region->page_count(); ++page) region->prepare(page, true);
    std::memcpy(bytes, variable->initial.data(), variable->initial.size());
    for (const Relocation& relocation : variable->relocations) {
      const auto target = module_.addresses.find(relocation.symbol);
      if (target == module_.addresses.end())
        throw_invalid_ptx(variable->line, {"there is no symbol `", relocation.symbol, "`"});
      const u64 value = (target->second + relocation.addend) >> 8 * relocation.first_byte;
      std::memcpy(bytes + relocation.at, &value, std::min<u32>(relocation.bytes, sizeof value));
    }
  }
}

Kernel& Library::kernel(std::string_view symbol) {
  Kernel& kernel =
      kernels_.try_emplace(std::string(symbol), Kernel{this, std::string(symbol)}).first->second;
  all_kernels().insert(&kernel);
  return kernel;
}

bool Library::has_kernel(std::string_view symbol) {
  const auto found = module().syntax.functions.find(symbol);
  return found != module_.syntax.functions.end() && found->second.is_kernel;
}

Region* Library::variable(std::string_view symbol) {
  const auto found = module().addresses.find(symbol);
  return found == module_.addresses.end() ? nullptr : heap().live_at(found->second);
}

Kernel* kernel_at(const void* handle) {
  return all_kernels().count(handle) ? static_cast<Kernel*>(const_cast<void*>(handle)) : nullptr;
}

void forget_raised_limits() {
  for (const void* kernel : all_kernels()) kernel_at(kernel)->raised_shared_limit.reset();
}

}  // namespace kbuild::gpu
