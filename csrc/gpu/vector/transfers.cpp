// Between registers and memory: `ld`, `st`, `cp.async`, `ldmatrix` and `wmma`'s fragments.
#include "checks/dropped.h"
#include "checks/marks.h"
#include "decode/fragments.h"
#include "operations/strong.h"
#include "vector/reads.h"

namespace kbuild::gpu::VECTORS {
namespace {

template <typename Element, u32 kCount>
INLINE void into_registers(Warp& warp, const Instruction& instruction, Mask lanes,
                           const u8* bytes) {
  const auto* elements = reinterpret_cast<const Element*>(bytes);
  Lanes values[kCount];
  FOR_LANES (lane) {
    for (u32 i = 0; i < kCount; ++i) values[i][lane] = elements[size_t{lane} * kCount + i];
  }
  for (u32 i = 0; i < kCount; ++i) write(warp.registers[instruction.out[i]], values[i], lanes);
}

// Narrow vectors, signs, and registers that are wider than their elements.
void into_any_registers(Warp& warp, const Instruction& instruction, Mask lanes, const u8* bytes) {
  const u32 element = bytes_of(instruction.type);
  const Slot* slot = instruction.out;
  for (u32 at = 0; at < instruction.size; at += element) {
    Lanes low, high;
    for (u32 lane = 0; lane < kLanes; ++lane) {
      u32 bits;
      std::memcpy(&bits, bytes + lane * instruction.size + at, sizeof bits);
      const u64 value = extended(bits, instruction.type);
      low[lane] = value, high[lane] = value >> 32;
    }
    write(warp.registers[*slot++], low, lanes);
    if (instruction.is(kWideRegisters)) write(warp.registers[*slot++], high, lanes);
  }
}

template <typename Element, u32 kCount>
INLINE void from_registers(const Warp& warp, const Instruction& instruction, u8* bytes) {
  Element elements[kLanes * kCount];
  Lanes values[kCount];
  for (u32 i = 0; i < kCount; ++i) values[i] = warp.read(instruction.in[2 + i]);
  FOR_LANES (lane) {
    for (u32 i = 0; i < kCount; ++i) elements[lane * kCount + i] = values[i][lane];
  }
  std::memcpy(bytes, elements, sizeof elements);
}

INLINE bool start_load(Warp& warp, const Instruction& instruction) {
  const bool may_be_dropped = instruction.is(kMayBeDropped) && warp.worker->checks;
  if (may_be_dropped) warp.block->advance();
  return may_be_dropped;
}

// Bytes past a lane's count are zeros, and are not read.
void read_partly(Warp& warp, const Instruction& instruction, u32 lane, u64 address, u32 count,
                 Payload& payload) {
  const u32 size = instruction.size;
  if (count > size || (count && address % size)) {
    throw_fault(warp, lane, instruction, count > size ? Kind::kOutOfBounds : Kind::kMisaligned,
                {"copies ", count, " of ", size, " bytes, from an address that is ", address % size,
                 " past a multiple of ", size});
  }
  std::memset(payload.bytes + lane * size, 0, size);
  std::fill_n(payload.marks + lane * size, size, kClean);
  for (u32 at = 0, piece; at < count; at += piece) {
    piece = bit(highest(count - at));
    const u32 to = lane * size + at;
    if (load_lane(warp, instruction, lane, address + at, piece, payload.bytes + to,
                  payload.marks + to))
      payload.marked |= bit(lane);
  }
}

// An 8 x 8 matrix of 16-bit elements, each `kBytes` long here.
template <u32 kBytes>
INLINE void transpose(void* matrix) {
  u8(*rows)[8][kBytes] = static_cast<u8(*)[8][kBytes]>(matrix);
  u8 copy[8][8][kBytes];
  std::memcpy(copy, rows, sizeof copy);
  for (u32 row = 0; row < 8; ++row) {
    for (u32 column = 0; column < 8; ++column)
      std::memcpy(rows[row][column], copy[column][row], kBytes);
  }
}

constexpr u32 kMatrixBytes = 4 * kLanes, kRowBytes = 16;

// The payload's lanes are the rows of the matrices.
void matrices_into_registers(Warp& warp, const Instruction& instruction, Mask lanes,
                             Payload& payload) {
  for (u32 i = 0; i < instruction.outputs; ++i) {
    u8* bytes = payload.own_bytes(kRowBytes) + i * kMatrixBytes;
    if (instruction.is(kTransposes)) transpose<2>(bytes);
    assign(warp.registers[instruction.out[i]], lanes,
           [&](u32 v) { return reinterpret_cast<const Words*>(bytes)[v]; });
    const Mask marked_rows = payload.marked >> 8 * i & 0xFF;
    if (!marked_rows) continue;
    Mark* marks = payload.marks + i * kMatrixBytes;
    for (const u32 row : Each(marked_rows ^ 0xFF))
      std::fill_n(marks + row * kRowBytes, kRowBytes, kClean);
    if (instruction.is(kTransposes)) transpose<2 * sizeof(Mark)>(marks);
    Lanes& own = warp.marks[instruction.out[i]];
    FOR_LANES (lane) own[lane] = mark_from_bytes(marks + 4 * lane, 4);
    warp.set_marked(instruction.out[i],
                    lanes & mask_where([&](u32 v) { return vectors_of(own)[v] != 0; }));
  }
}

void matrices_from_registers(const Warp& warp, const Slot* slots, u32 count, Payload& payload) {
  for (u32 i = 0; i < count; ++i) {
    std::memcpy(payload.bytes + i * kMatrixBytes, &warp.read(slots[i]), kMatrixBytes);
    if (!warp.tags[slots[i]].marked) continue;
    payload.marked |= 0xFF << 8 * i;
    for (u32 lane = 0; lane < kLanes; ++lane)
      mark_to_bytes(mark_in(warp, slots[i], lane), 4, payload.marks + i * kMatrixBytes + 4 * lane);
  }
}

// Calls `visit(addresses, size, slot, byte)` for each piece of a lane's part that is one access.
template <typename Visit>
void each_piece(const Warp& warp, const Instruction& instruction, Visit visit) {
  const auto& [fragment, by_rows] = instruction.details<FragmentTransfer>();
  const u32 bits = bits_of(fragment.type);
  const bool packed_along_memory = by_rows != (fragment.role == Fragment::kB);
  const u32 piece_bits = packed_along_memory || bits > 32 ? 32 : bits;
  for (u32 at = 0; at < 32 * fragment.slots; at += piece_bits) {
    Addresses addresses;
    for (u32 lane = 0; lane < kLanes; ++lane) {
      const i64 stride = i32(warp.read(instruction.in[2])[lane]);
      const u32 row = fragment.row(at / bits, lane), column = fragment.column(at / bits, lane);
      const i64 element = by_rows ? row * stride + column : column * stride + row;
      addresses.set(lane, address_of(warp, instruction, lane) + (element * bits + at % bits) / 8);
    }
    visit(addresses, piece_bits / 8, at / 32, at % 32 / 8);
  }
}

[[gnu::noinline]] void load_any(Warp& warp, const Instruction& instruction, Mask lanes) {
  Payload payload;
  const bool may_be_dropped = start_load(warp, instruction);
  if (instruction.scope == Scope::kWeak) {
    Addresses addresses;
    find_addresses(warp, instruction, instruction.in, instruction.space, addresses);
    read_memory(warp, instruction, lanes, addresses, instruction.size, payload);
  } else {
    load_strongly(warp, instruction, lanes, payload);
  }
  if (instruction.size == 4 * instruction.outputs) {
    switch (instruction.size) {
      case 4: into_registers<u32, 1>(warp, instruction, lanes, payload.data); break;
      case 8: into_registers<u32, 2>(warp, instruction, lanes, payload.data); break;
      default: into_registers<u32, 4>(warp, instruction, lanes, payload.data);
    }
  } else if (instruction.outputs == 1 && !is_signed(instruction.type)) {
    instruction.size == 2 ? into_registers<u16, 1>(warp, instruction, lanes, payload.data)
                          : into_registers<u8, 1>(warp, instruction, lanes, payload.data);
  } else {
    into_any_registers(warp, instruction, lanes, payload.own_bytes(instruction.size));
  }
  if (payload.marked) mark_loaded(warp, instruction, payload);
  if (may_be_dropped) tag_as_unused(warp, instruction, lanes);
}

// The commonest loads: a whole warp's, of words. `kSpace` is shared or generic.
template <u32 kCount, Space kSpace>
[[gnu::noinline]] void load_words(Warp& warp, const Instruction& instruction) {
  Payload payload;
  Addresses addresses;
  const bool may_be_dropped = start_load(warp, instruction);
  find_addresses(warp, instruction, instruction.in, kSpace, addresses);
  if (const Mask left = ~read_some(warp, instruction, kAllLanes, addresses, 4 * kCount, payload))
    read_memory(warp, instruction, left, Addresses(addresses), 4 * kCount, payload);
  into_registers<u32, kCount>(warp, instruction, kAllLanes, payload.data);
  if (payload.marked) mark_loaded(warp, instruction, payload);
  if (may_be_dropped) tag_as_unused(warp, instruction, kAllLanes);
}

template <Space kSpace>
INLINE void load_words(Warp& warp, const Instruction& instruction) {
  switch (instruction.outputs) {
    case 1: return load_words<1, kSpace>(warp, instruction);
    case 2: return load_words<2, kSpace>(warp, instruction);
    default: return load_words<4, kSpace>(warp, instruction);
  }
}

}  // namespace

void load(Warp& warp, const Instruction& instruction, Mask lanes) {
  if (lanes != kAllLanes || instruction.scope != Scope::kWeak ||
      instruction.size != 4 * instruction.outputs || instruction.space == Space::kLocal)
    return load_any(warp, instruction, lanes);
  instruction.space == Space::kShared ? load_words<Space::kShared>(warp, instruction)
                                      : load_words<Space::kGeneric>(warp, instruction);
}

void load_parameter(Warp& warp, const Instruction& instruction, Mask lanes) {
  for (u32 i = 0; i < instruction.outputs; ++i) {
    u32 word;
    std::memcpy(&word, warp.worker->launch.arguments.data() + u32(instruction.offset) + 4 * i,
                sizeof word);
    assign(warp.registers[instruction.out[i]], lanes, [&](u32) { return Words{} + word; });
  }
}

void store(Warp& warp, const Instruction& instruction, Mask lanes) {
  Payload payload;
  const u32 count = instruction.inputs - 2, element = instruction.size / count;
  if (element == 4) {
    count == 1   ? from_registers<u32, 1>(warp, instruction, payload.bytes)
    : count == 2 ? from_registers<u32, 2>(warp, instruction, payload.bytes)
                 : from_registers<u32, 4>(warp, instruction, payload.bytes);
  } else if (instruction.size == 2 && count == 1) {
    from_registers<u16, 1>(warp, instruction, payload.bytes);
  } else {
    for (u32 i = 0; i < count; ++i) {
      const Lanes& values = warp.read(instruction.in[2 + i]);
      for (u32 lane = 0; lane < kLanes; ++lane) {
        u8* to = payload.bytes + lane * instruction.size + i * element;
        to[element - 1] = values[lane] >> 8, to[0] = values[lane];
      }
    }
  }
  if (warp.marked_registers) mark_stored(warp, instruction, lanes, payload);
  if (instruction.scope != Scope::kWeak) return store_strongly(warp, instruction, lanes, payload);
  Addresses addresses;
  find_addresses(warp, instruction, instruction.in, instruction.space, addresses);
  write_memory(warp, instruction, lanes, addresses, instruction.size, payload);
}

// The inputs are the two addresses, then a count of bytes or, if `mode` is set, whether to take
// none.
void copy_asynchronously(Warp& warp, const Instruction& instruction, Mask lanes) {
  const u32 size = instruction.size;
  const Lanes& counts = warp.read(instruction.in[4]);
  const Mask whole =
      lanes & (instruction.mode ? ~counts[0] ^ (instruction.negated_arguments ? kAllLanes : 0)
                                : mask_where([&](u32 v) { return vectors_of(counts)[v] == size; }));
  Payload payload;
  Addresses addresses;
  find_addresses(warp, instruction, instruction.in + 2, Space::kGlobal, addresses);
  read_memory(warp, instruction, whole, addresses, size, payload);
  for (const u32 lane : Each(lanes & ~whole))
    read_partly(warp, instruction, lane, addresses.of(lane), instruction.mode ? 0 : counts[lane],
                payload);
  find_addresses(warp, instruction, instruction.in, Space::kShared, addresses);
  write_memory(warp, instruction, lanes, addresses, size, payload);
  if (warp.worker->checks)
    warp.copies.push_back(
        {addresses.low, warp.copy_groups, lanes, instruction.pc, instruction.size});
}

void load_matrices(Warp& warp, const Instruction& instruction, Mask lanes) {
  Payload payload;
  Addresses addresses;
  const bool may_be_dropped = start_load(warp, instruction);
  find_addresses(warp, instruction, instruction.in, instruction.space, addresses);
  const Mask rows = low_bits(8 * instruction.outputs);
  if (rows & ~lanes)
    throw_fault(warp, lowest(lanes), instruction, Kind::kBarrierDivergence,
                {"lacks lanes that would give the rows"});
  for (u32 i = 0; warp.marked_registers && i < 2; ++i)
    require_clean(warp, instruction, instruction.in[i], rows, "forms an address from it");
  read_memory(warp, instruction, rows, addresses, kRowBytes, payload);
  matrices_into_registers(warp, instruction, lanes, payload);
  if (may_be_dropped) tag_as_unused(warp, instruction, lanes);
}

void store_matrices(Warp& warp, const Instruction& instruction, Mask lanes) {
  Payload payload;
  Addresses addresses;
  const u32 count = instruction.inputs - 2;
  matrices_from_registers(warp, instruction.in + 2, count, payload);
  for (u32 i = 0; i < count && instruction.is(kTransposes); ++i) {
    transpose<2>(payload.bytes + i * kMatrixBytes);
    transpose<2 * sizeof(Mark)>(payload.marks + i * kMatrixBytes);
  }
  find_addresses(warp, instruction, instruction.in, instruction.space, addresses);
  write_memory(warp, instruction, lanes & low_bits(8 * count), addresses, kRowBytes, payload);
}

void transpose_matrix(Warp& warp, const Instruction& instruction, Mask lanes) {
  Payload payload;
  matrices_from_registers(warp, instruction.in, 1, payload);
  clear_marks(warp, instruction.out[0], lanes);
  matrices_into_registers(warp, instruction, lanes, payload);
}

void load_fragment(Warp& warp, const Instruction& instruction, Mask lanes) {
  const bool may_be_dropped = start_load(warp, instruction);
  each_piece(warp, instruction, [&](const Addresses& addresses, u32 size, u32 index, u32 byte) {
    Payload payload;
    read_memory(warp, instruction, lanes, addresses, size, payload);
    const Slot slot = instruction.out[index];
    for (const u32 lane : Each(lanes)) {
      u8* to = reinterpret_cast<u8*>(&warp.registers[slot][lane]) + byte;
      for (u32 i = 0; i < size; ++i) to[i] = payload.data[lane * size + i];
    }
    for (const u32 lane : Each(payload.marked)) {
      const u32 mark = mark_from_bytes(payload.marks + lane * size, size);
      set_mark(
          warp, slot, lane,
          lane_mark(mark, bytes_marked(mark) << byte | bytes_marked(mark_in(warp, slot, lane))));
    }
  });
  if (may_be_dropped) tag_as_unused(warp, instruction, lanes);
}

void store_fragment(Warp& warp, const Instruction& instruction, Mask lanes) {
  each_piece(warp, instruction, [&](const Addresses& addresses, u32 size, u32 index, u32 byte) {
    Payload payload;
    const Slot slot = instruction.in[3 + index];
    for (const u32 lane : Each(lanes)) {
      for (u32 i = 0; i < size; ++i)
        payload.bytes[lane * size + i] = warp.read(slot)[lane] >> 8 * (byte + i);
      const u32 mark = mark_in(warp, slot, lane),
                bytes = bytes_marked(mark) >> byte & low_bits(size);
      if (bytes)
        mark_to_bytes(lane_mark(mark, bytes), size, payload.marks + lane * size),
            payload.marked |= bit(lane);
    }
    write_memory(warp, instruction, lanes, addresses, size, payload);
  });
}

}  // namespace kbuild::gpu::VECTORS
