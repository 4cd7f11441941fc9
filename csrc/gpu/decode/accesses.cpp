// Instructions that use memory, or order its use.
#include <algorithm>

#include "checks/ordering.h"
#include "decode/decoder.h"
#include "operations/async_copies.h"
#include "operations/strong.h"
#include "scalar/formulas.h"
#include "vector/unit.h"

namespace kbuild::gpu {
namespace {

// Caches are not imitated. True if a policy follows as the last operand.
bool take_cache_hints(Decoder& decoder) {
  const bool has_policy = decoder.take("L2::cache_hint");
  decoder.take_one_of({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  decoder.take("nc");
  while (!decoder.take_starting("L1::").empty() || !decoder.take_starting("L2::").empty()) {
  }
  return has_policy;
}

Scope take_scope(Decoder& decoder, Scope otherwise) {
  // With no clusters, a block is its own.
  const int index = decoder.take_one_of({"cta", "cluster", "gpu", "gl", "sys"});
  return index < 0 ? otherwise : index < 2 ? Scope::kBlock : Scope::kGpu;
}

// True if it names any.
bool take_semantics(Decoder& decoder) {
  constexpr u32 kFlags[] = {
      0, 0, kAcquires, kReleases, kAcquires | kReleases, kAcquires | kReleases};
  const int index =
      decoder.take_one_of({"relaxed", "volatile", "acquire", "release", "acq_rel", "sc"});
  if (index >= 0) decoder.made.flags |= kFlags[index];
  return index >= 0;
}

void take_address(Decoder& decoder, Handler run, u32 flags) {
  Instruction& made = decoder.made;
  made.offset = decoder.read_address(decoder.next());
  made.run = run, made.flags |= flags;
  made.spread = Spread::kAccess, made.data_arguments = 2;
}

void decode_load_or_store(Decoder& decoder, bool loads) {
  Instruction& made = decoder.made;
  decoder.take_one_of({"weak", "mmio"});
  if (take_semantics(decoder)) made.scope = take_scope(decoder, Scope::kGpu);
  const bool has_policy = take_cache_hints(decoder);
  made.space = decoder.take_space();
  const u32 count = 1 << (decoder.take_one_of({"v2", "v4"}) + 1);
  const Type type = made.type = decoder.take_type();
  if (bits_of(type) < 8 || count * bytes_of(type) > kWidestAccess) decoder.unsupported();
  made.size = count * bytes_of(type);

  const Operand& address = decoder.peek(loads);
  if (!loads) take_address(decoder, vector_unit().store, kWrites);
  const std::vector<Operand> values = decoder.next_list();
  if (values.size() != count)
    decoder.invalid({"needs ", count, " values, and has ", values.size()});
  if (loads && bits_of(type) < 64 && decoder.is_wide_register(values[0]))
    made.flags |= kWideRegisters;
  for (const Operand& value : values) {
    loads ? decoder.write(value, made.is(kWideRegisters) ? Type::kB64 : type)
          : decoder.read(value, type);
  }
  if (loads) take_address(decoder, vector_unit().load, kReads);
  if (has_policy) decoder.next();

  const bool in_parameters =
      made.offset >> 32 == kParameterWindow &&
      u32(made.offset) + u64{made.size} <= decoder.linker.program.parameter_bytes;
  if (loads && in_parameters && decoder.symbol_of(address.items[0]) && bits_of(type) >= 32 &&
      !made.is(kWideRegisters)) {
    made.run = vector_unit().load_parameter, made.flags = 0;
    decoder.in.clear(), made.data_arguments = 0;
  }
}

void decode_atomic(Decoder& decoder) {
  Instruction& made = decoder.made;
  take_semantics(decoder);
  made.scope = take_scope(decoder, Scope::kGpu);
  const bool has_policy = take_cache_hints(decoder), returns = decoder.opcode == "atom";
  decoder.take("noftz");
  made.space = decoder.take_space();
  made.mode =
      decoder.need_one_of({"add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"});
  made.type = decoder.take_type();
  made.size = bytes_of(made.type);
  if (made.size < 2 || made.size > 8 || (is_float(made.type) && Atomic(made.mode) != Atomic::kAdd))
    decoder.unsupported();
  if (returns) decoder.write(decoder.next(), made.type);
  take_address(decoder, run_atomic, kAtomic | kWrites | (returns ? kReads : kResultUnused));
  made.spread = Spread::kByHandler;
  for (int i = 0; i <= (Atomic(made.mode) == Atomic::kCompareAndSwap); ++i)
    decoder.read(decoder.next(), made.type);
  if (has_policy) decoder.next();
}

void decode_fence(Decoder& decoder) {
  Instruction& made = decoder.made;
  if (!take_semantics(decoder)) made.flags |= kAcquires | kReleases;
  made.scope = take_scope(decoder, Scope::kWeak);
  if (made.scope == Scope::kWeak) decoder.unsupported();
  made.run = fence;
}

void use_mbarrier(Decoder& decoder, Handler run, u32 flags) {
  take_address(decoder, run, flags);
  decoder.made.size = 8;
  decoder.made.scope = run == initialise_mbarrier ? Scope::kWeak : Scope::kBlock;
  decoder.linker.program.orders_part_of_block = true;
}

void decode_mbarrier(Decoder& decoder) {
  enum { kInit, kInvalidate, kArrive, kArriveAndDrop, kTest, kTry, kPendingCount };
  Instruction& made = decoder.made;
  const int use = decoder.need_one_of(
      {"init", "inval", "arrive", "arrive_drop", "test_wait", "try_wait", "pending_count"});
  made.space = decoder.take_space();
  decoder.take_one_of({"acquire", "release"});
  take_scope(decoder, Scope::kBlock);
  decoder.need_one_of({"b64"});
  if (use == kPendingCount) {
    decoder.result(decoder.next(), Type::kB32);
    decoder.argument(decoder.next(), Type::kB64);
    made.formula = pending_count_of, made.run = run_formula;
    return;
  }
  if (use <= kInvalidate) {
    use_mbarrier(decoder, initialise_mbarrier, kWrites);
    if (use == kInit) decoder.read(decoder.next(), Type::kB32);
  } else if (use <= kArriveAndDrop) {
    decoder.take("noComplete");
    made.mode = use == kArriveAndDrop ? kDropsOut : 0u;
    decoder.write(decoder.next(), Type::kB64);
    use_mbarrier(decoder, arrive_at_mbarrier, kWrites | kAtomic);
    decoder.has_operand() ? decoder.read(decoder.next(), Type::kB32) : decoder.read_constant(1);
  } else {
    made.mode = decoder.take("parity") ? kByParity : 0u;
    decoder.write(decoder.next(), Type::kPred);
    use_mbarrier(decoder, test_mbarrier, kReads);
    decoder.read(decoder.next(), made.mode ? Type::kB32 : Type::kB64);
    if (use == kTry && decoder.has_operand()) decoder.next();
  }
  made.data_arguments = decoder.in.size();
}

void decode_asynchronous_copy(Decoder& decoder) {
  Instruction& made = decoder.made;
  if (decoder.has("bulk")) decoder.unsupported();
  if (decoder.take("commit_group")) {
    made.run = commit_copies;
  } else if (decoder.take("wait_all")) {
    made.run = wait_for_all_copies;
  } else if (decoder.take("wait_group")) {
    made.run = wait_for_copies, made.mode = decoder.next_integer();
  } else if (decoder.take("mbarrier") && decoder.take("arrive") && decoder.take("b64")) {
    made.mode = decoder.take("noinc") ? 0u : kCountsItself;
    made.space = decoder.take_space();
    use_mbarrier(decoder, arrive_after_copies, kWrites | kAtomic);
  } else {
    const bool has_policy = take_cache_hints(decoder);
    if (decoder.take_space() != Space::kShared || decoder.take_space() != Space::kGlobal)
      decoder.unsupported();
    take_address(decoder, vector_unit().copy_asynchronously, kCopies | kReads | kWrites);
    decoder.add_detail(decoder.read_address(decoder.next()));
    const i64 size = decoder.next_integer();
    if (size != 4 && size != 8 && size != 16)
      decoder.invalid({"copies 4, 8 or 16 bytes, not ", size});
    made.size = size, made.data_arguments = 5;
    std::vector<Operand> rest;
    while (decoder.has_operand() && rest.size() < 1u + has_policy) rest.push_back(decoder.next());
    if (rest.size() <= has_policy) return decoder.read_constant(size);
    const auto found = decoder.names.find_register(rest[0].name);
    made.mode = found && found->type == Type::kPred;
    decoder.argument(rest[0], made.mode ? Type::kPred : Type::kB32);
  }
}

void decode_hint(Decoder& decoder) {
  while (take_cache_hints(decoder) || decoder.take_space() != Space::kGeneric ||
         decoder.take_one_of({"L1", "L2", "fractional", "range", "cvt", "b64", "u32"}) >= 0) {
  }
  decoder.made.run = do_nothing;
  if (decoder.opcode == "createpolicy") decoder.write(decoder.next(), Type::kB64);
  while (decoder.has_operand()) decoder.next();
}

}  // namespace

bool decode_access(Decoder& decoder) {
  const std::string_view opcode = decoder.opcode;
  if (opcode == "ld" || opcode == "ldu" || opcode == "st") {
    decode_load_or_store(decoder, opcode != "st");
  } else if (opcode == "atom" || opcode == "red") {
    decode_atomic(decoder);
  } else if (opcode == "fence" || opcode == "membar") {
    decode_fence(decoder);
  } else if (opcode == "mbarrier") {
    decode_mbarrier(decoder);
  } else if (opcode == "cp" && decoder.take("async")) {
    decode_asynchronous_copy(decoder);
  } else if (opcode == "prefetch" || opcode == "prefetchu" || opcode == "applypriority" ||
             opcode == "createpolicy" || opcode == "nanosleep") {
    decode_hint(decoder);
  } else {
    return false;
  }
  Program& program = decoder.linker.program;
  Instruction& made = decoder.made;
  if (made.is(kAcquires | kReleases)) program.orders_memory = program.orders_part_of_block = true;
  if (made.scope != Scope::kWeak && made.size && made.space <= Space::kGlobal) {
    program.has_strong_global = true;
    if (made.is(kWrites)) made.flow = Flow::kPublish;
  }
  return true;
}

}  // namespace kbuild::gpu
