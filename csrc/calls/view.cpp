#include "view.h"

#include <algorithm>
#include <numeric>

namespace kbuild {
namespace {

std::string spell_axes(const std::int64_t* numbers, int count) {
  std::string text;
  for (int axis = 0; axis < count; ++axis) text += (axis ? ", " : "") + spell(numbers[axis]);
  return "[" + text + "]";
}

}  // namespace

View::View(const TensorRule& rule, Exported exported)
    : rule_(rule),
      exported_(std::move(exported)),
      address_(reinterpret_cast<std::uintptr_t>(exported_.tensor.data) +
               exported_.tensor.byte_offset),
      rank_(rule.may_be_longer ? 1 : static_cast<int>(rule.axes.size())) {
  join_leading_axes();
  settle_strides();
  if (size_ == 0) return;
  measure();
  expect_aligned();
}

std::string View::spell_shape() const {
  return spell_axes(exported_.tensor.shape, exported_.tensor.ndim);
}

void View::join_leading_axes() {
  const DLTensor& tensor = exported_.tensor;
  const bool any_rank = rule_.any_rank || rule_.may_be_longer;
  const int extra = tensor.ndim - rank_;
  if (any_rank ? extra < -1 : extra != 0) {
    wrong_value(rule_.name, "shape " + rule_.shape, spell_shape());
  }
  std::int64_t inner = 1;  // the stride if there are none, with no axis counted as empty
  bool one_stride_fits = true;
  if (any_rank) extents_[0] = 1, strides_[0] = 0;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    const std::int64_t extent = tensor.shape[axis];
    const std::int64_t stride = tensor.strides ? tensor.strides[axis] : inner;
    if (extent < 0 || __builtin_mul_overflow(inner, extent ? extent : 1, &inner)) {
      wrong_value(rule_.name, "under 2**63 elements", "shape " + spell_shape());
    }
    size_ *= extent;
    if (!any_rank || axis > extra) {
      extents_[axis - extra] = extent, strides_[axis - extra] = stride;
    } else if (extent != 1) {
      if (extents_[0] == 1) strides_[0] = stride;
      one_stride_fits &= stride == Value{strides_[0]} * extents_[0];
      extents_[0] *= extent;
    }
  }
  if (!one_stride_fits && size_ != 0) {
    refuse_strides(may_have_gaps(0) ? "leading axes that one stride can step through"
                                    : "a contiguous tensor");
  }
}

// Frameworks put anything in the stride of an axis that is never stepped along.
void View::settle_strides() {
  Value dense = 1;
  bool has_gaps = false;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    if (dense > INT64_MAX) refuse_strides("strides that 64 bits can count");
    std::int64_t& stride = strides_[axis];
    if (size_ == 0 || extents_[axis] == 1) {
      stride = static_cast<std::int64_t>(dense);
      // C reaches the axes outside this one through its stride, so that has to carry their gap.
      for (int outer = axis - 1; size_ && may_have_gaps(axis) && outer >= 0; --outer) {
        if (may_have_gaps(outer)) break;
        if (extents_[outer] == 1) continue;
        stride = strides_[outer];
        break;
      }
    }
    if (stride != dense) {
      if (!may_have_gaps(axis)) {
        const auto is_loose = [](const AxisRule& each) { return each.may_have_gaps; };
        refuse_strides(std::any_of(rule_.axes.begin(), rule_.axes.end(), is_loose)
                           ? "no gaps along axis " + spell(axis) + " of " + rule_.shape
                           : "a contiguous tensor");
      }
      if (stride < 0) refuse_strides("no negative stride");
      has_gaps = true;
    }
    dense = Value{stride} * std::max<std::int64_t>(extents_[axis], 1);
  }
  if (has_gaps && rule_.written) expect_elements_apart();
}

// So they are if each axis steps over all that the axes with shorter strides reach.
void View::expect_elements_apart() const {
  for (int axis = 0; axis < rank_; ++axis) {
    Value reach = 0;
    for (int other = 0; other < rank_; ++other) {
      if (other != axis && strides_[other] <= strides_[axis]) {
        reach += Value{extents_[other] - 1} * strides_[other];
      }
    }
    if (extents_[axis] > 1 && strides_[axis] <= reach) {
      refuse_strides("elements that do not overlap, since it is written");
    }
  }
}

void View::measure() {
  Value last = 0;  // cannot overflow, since the product of the extents does not
  for (int axis = 0; axis < rank_; ++axis) last += Value{extents_[axis] - 1} * strides_[axis];
  if (last >= INT64_MAX / 8) refuse_strides("strides that 64 bits can count");
  bytes_ = static_cast<std::int64_t>(last + 1) * item_size();
}

void View::expect_aligned() const {
  if (!exported_.tensor.data) {
    wrong_value(rule_.name, "a tensor with memory behind it", "a null address");
  }
  const int alignment = rule_.alignment ? rule_.alignment : item_size();
  if (const auto excess = address_ & (alignment - 1)) {
    wrong_value(rule_.name, "an address aligned to " + spell(alignment) + " bytes",
                "one that is " + spell(excess) + " past such a boundary");
  }
}

View::Rows View::rows() const {
  for (int axis = 0; axis < rank_; ++axis) {
    if (extents_[axis] == 1 || !may_have_gaps(axis)) continue;
    // The axes outside it take whole steps of it, unless they have gaps of their own.
    std::int64_t pitch = strides_[axis] * item_size(), width = bytes_;
    for (int outer = 0; outer <= axis; ++outer) {
      width -= (extents_[outer] - 1) * strides_[outer] * item_size();
      if (extents_[outer] > 1) pitch = std::gcd(pitch, strides_[outer] * item_size());
    }
    return {pitch, width};
  }
  return {0, bytes_};
}

bool View::overlaps(const View& other) const {
  if (std::max(address_, other.address_) >=
      std::min(address_ + bytes_, other.address_ + other.bytes_)) {
    return false;
  }
  // Columns of one matrix, as the Q and K of a fused product are, lie between each other's rows.
  const Rows mine = rows(), theirs = other.rows();
  const std::int64_t pitch = std::gcd(mine.pitch, theirs.pitch);
  if (pitch == 0) return true;
  const std::int64_t shift = static_cast<std::int64_t>(other.address_ - address_) % pitch;
  const std::int64_t start = shift < 0 ? shift + pitch : shift;
  return start < mine.width || start + theirs.width > pitch;
}

void View::refuse_strides(const std::string& expected) const {
  const DLTensor& tensor = exported_.tensor;
  const std::string strides = tensor.strides ? spell_axes(tensor.strides, tensor.ndim) : "none";
  wrong_value(rule_.name, expected, "strides " + strides + " for shape " + spell_shape());
}

}  // namespace kbuild
