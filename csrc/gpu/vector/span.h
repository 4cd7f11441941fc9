// The part of a warp's access that falls into one page, and the moving of its bytes.
#pragma once

#include "vector/lanes.h"

namespace kbuild::gpu::VECTORS {

inline bool are_neighbours(Mask lanes) {
  const Mask run = lanes >> lowest(lanes);
  return !(run & (run + 1));
}

struct Span {
  Mask lanes;
  Spot spot;  // of the first lane
  u32 size;
  bool dense;     // they are neighbours, and so are their bytes
  Lanes offsets;  // the other lanes have the first one's

  u32 first() const { return lowest(lanes); }
  u32 bytes() const { return count_of(lanes) * size; }
  INLINE Mask lines() const {
    if (dense) return 2 * line_of(spot.offset + bytes() - 1) - line_of(spot.offset);
    Words some = {};
    for (u32 v = 0; v < kVectors; ++v)
      some |= (Words{} + 1) << (vectors_of(offsets)[v] >> kLineBits);
    return any_bits(some);
  }
  Spot spot_of(u32 lane) const { return {spot.region, spot.index, offsets[lane]}; }
};

INLINE void find_span(Warp& warp, const Instruction& instruction, Mask lanes,
                      const Addresses& addresses, u32 size, bool writes, Span& span) {
  const u32 first = lowest(lanes), low = addresses.low[first], high = addresses.high[first];
  span.spot = locate(warp, instruction, first, addresses.of(first), size, writes);
  span.size = size;
  const Region& region = *span.spot.region;
  const u32 begin = span.spot.index ? 0 : region.lead;
  const u32 end =
      std::min<u64>(kPageBytes, region.lead + region.size - (span.spot.index << kPageBits));
  const auto offset = [&](u32 v) {
    return vectors_of(addresses.low)[v] - (low - span.spot.offset);
  };
  const auto elsewhere = [&](u32 v) { return vectors_of(addresses.high)[v] ^ high; };
  const Mask in_step = lanes_at_most(0, [&](u32 v) {
    return elsewhere(v) | (offset(v) - span.spot.offset - (lane_numbers(v) - first) * size);
  });
  if (lanes == kAllLanes && in_step == kAllLanes && span.spot.offset + kLanes * size <= end) {
    span.lanes = kAllLanes, span.dense = true;
    return assign(span.offsets, kAllLanes, offset);
  }
  // A lane that is at fault is left out, and so comes to be the first of a later span.
  const Mask inside =
      lanes & lanes_at_most(0, [&](u32 v) { return elsewhere(v) | (offset(v) & (size - 1)); }) &
      lanes_at_most(end - begin - size, [&](u32 v) { return offset(v) - begin; });
  if (__builtin_expect(inside == kAllLanes, true)) {
    span.lanes = kAllLanes, span.dense = false;
    return assign(span.offsets, kAllLanes, offset);
  }
  span.lanes = inside, span.dense = are_neighbours(inside) && !(inside & ~in_step);
  assign(span.offsets, kAllLanes,
         [&](u32 v) { return blend(inside, v, offset(v), Words{} + span.spot.offset); });
}

// Whoever reads the start of a tile will soon want what follows, be it the same warp or the next.
INLINE void fetch_ahead(const Span& span) {
  constexpr u32 kTile = 2048;
  if (span.spot.offset % kTile || span.spot.is_shared() || !span.dense) return;
  for (u32 at = span.spot.offset; at < kPageBytes; at += kCacheLine)
    __builtin_prefetch(span.spot.bytes() + at);
}

template <u32 kSize>
INLINE void gather_bytes(const Span& span, u8* to) {
  const u8* from = span.spot.bytes();
  if (span.lanes == kAllLanes) {
#pragma GCC unroll 8
    for (u32 lane = 0; lane < kLanes; ++lane)
      std::memcpy(to + lane * kSize, from + span.offsets[lane], kSize);
  } else {
    for (const u32 lane : Each(span.lanes))
      std::memcpy(to + lane * kSize, from + span.offsets[lane], kSize);
  }
}

template <u32 kCount>
INLINE void move_vectors(u8* to, const u8* from) {
  using Unaligned = u32 __attribute__((vector_size(4 * kWidth), aligned(1), may_alias));
#pragma GCC unroll 8
  for (u32 v = 0; v < kCount; ++v)
    reinterpret_cast<Unaligned*>(to)[v] = reinterpret_cast<const Unaligned*>(from)[v];
}

// Words that lie close together, as a tile's row or a broadcast does, take one permutation.
INLINE bool gather_near_words(const Span& span, u8* to) {
  if (kWidth != 16 || span.size != 4 || span.lanes != kAllLanes ||
      span.spot.offset + 4 * kLanes > span.spot.page().size)
    return false;
  Lanes indices;
  const Mask far = mask_where([&](u32 v) {
    return (vectors_of(indices)[v] = (vectors_of(span.offsets)[v] - span.spot.offset) / 4) >=
           kLanes;
  });
  if (!far)
    gather(reinterpret_cast<const u32*>(span.spot.bytes() + span.spot.offset), indices,
           *reinterpret_cast<Lanes*>(to));
  return !far;
}

// As when each half of a warp, or every other lane, reads the same.
template <u32 kSize>
INLINE bool gather_from_two_places(const Span& span, u8* to) {
  const auto lanes_at = [&](u32 offset) {
    return lanes_at_most(0, [&](u32 v) { return vectors_of(span.offsets)[v] ^ offset; });
  };
  if (span.lanes != kAllLanes) return false;
  const Mask of_first = lanes_at(span.spot.offset);
  const u32 second = span.offsets[kLanes - 1];
  if ((of_first | lanes_at(second)) != kAllLanes) return false;
  using Longs = u64 __attribute__((vector_size(sizeof(Words))));
  const auto repeated = [&](u32 offset) {
    const u8* piece = span.spot.bytes() + offset;
    return kSize == 8 ? Words(Longs{} + *reinterpret_cast<const u64*>(piece))
                      : in_every_quad(reinterpret_cast<const u32*>(piece));
  };
  const Words one = repeated(span.spot.offset), other = repeated(second);
#pragma GCC unroll 8
  for (u32 v = 0; v < kVectors * kSize / 4; ++v) {
    const Words lanes = (Words{} + 1) << (lane_numbers(0) + v * kWidth) / (kSize / 4);
    reinterpret_cast<Words*>(to)[v] = (lanes & of_first) != 0 ? one : other;
  }
  return true;
}

// A whole warp's bytes are a few vectors, which are not worth a call.
INLINE void move_dense_bytes(const Span& span, u8* to, const u8* from) {
  if (span.lanes != kAllLanes) return void(std::memcpy(to, from, span.bytes()));
  switch (span.size) {
    case 1: return void(std::memcpy(to, from, kLanes));
    case 2: return void(std::memcpy(to, from, 2 * kLanes));
    case 4: return move_vectors<kVectors>(to, from);
    case 8: return move_vectors<2 * kVectors>(to, from);
    default: return move_vectors<4 * kVectors>(to, from);
  }
}

INLINE void read_bytes(const Span& span, u8* to) {
  if (span.dense) {
    return move_dense_bytes(span, to + span.first() * span.size,
                            span.spot.bytes() + span.spot.offset);
  }
  if (span.size == 8    ? gather_from_two_places<8>(span, to)
      : span.size == 16 ? gather_from_two_places<16>(span, to)
                        : gather_near_words(span, to))
    return;
  switch (span.size) {
    case 1: return gather_bytes<1>(span, to);
    case 2: return gather_bytes<2>(span, to);
    case 4: return gather_bytes<4>(span, to);
    case 8: return gather_bytes<8>(span, to);
    default: return gather_bytes<16>(span, to);
  }
}

template <u32 kSize>
INLINE void scatter_bytes(const Span& span, Mask lanes, const u8* from) {
  u8* to = span.spot.bytes();
  for (const u32 lane : Each(lanes))
    std::memcpy(to + span.offsets[lane], from + lane * kSize, kSize);
}

// Of some of the span's lanes.
inline void write_bytes(const Span& span, Mask lanes, const u8* from) {
  if (span.dense && lanes == span.lanes) {
    return move_dense_bytes(span, span.spot.bytes() + span.spot.offset,
                            from + span.first() * span.size);
  }
  switch (span.size) {
    case 1: return scatter_bytes<1>(span, lanes, from);
    case 2: return scatter_bytes<2>(span, lanes, from);
    case 4: return scatter_bytes<4>(span, lanes, from);
    case 8: return scatter_bytes<8>(span, lanes, from);
    default: return scatter_bytes<16>(span, lanes, from);
  }
}

}  // namespace kbuild::gpu::VECTORS
