#include "tensor.h"

#include "errors.h"

#include <algorithm>
#include <vector>

namespace kbuild {
namespace {

// Far more than any GPU holds, and little enough that no size in bytes overflows.
constexpr std::int64_t kMostElements = std::int64_t{1} << 48;

template <typename Items, typename Spell>
std::string joined(const Items& items, const char* separator, Spell spell) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : separator) + spell(item);
  return text;
}

std::string spell_shape(const Shape& shape) {
  const auto spell = [](Extent axis) { return axis.name ? axis.name : std::to_string(axis.value); };
  return "[" + joined(shape, ", ", spell) + "]";
}

}  // namespace

Tensor::Tensor(const char* name, const DLTensor& exported)
    : name_(name),
      data_(static_cast<char*>(exported.data) + exported.byte_offset),
      type_(exported.dtype),
      rank_(exported.ndim) {
  if (rank_ < 0 || rank_ > kMaxRank) refuse(name_, "at most 8 axes", std::to_string(rank_));
  std::copy_n(exported.shape, rank_, shape_.begin());
  std::int64_t elements = 1, dense = 1;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    const std::int64_t count = shape_[axis];
    if (count < 0 || count > INT_MAX || count > kMostElements / elements) {
      refuse_shape("a size that the kernels can count: under 2**31 an axis and 2**48 in all");
    }
    elements *= std::max<std::int64_t>(count, 1);
    // Frameworks put anything in the stride of an axis that is never stepped along.
    strides_[axis] = exported.strides && count > 1 ? exported.strides[axis] : dense;
    if (__builtin_mul_overflow(strides_[axis], count, &dense)) dense = -1;
  }
}

void Tensor::expect_type(Types types) const {
  if (std::find(types.begin(), types.end(), type_) == types.end()) {
    refuse(name_, "element type " + joined(types, " or ", spell_type), spell_type(type_));
  }
}

void Tensor::expect_shape(const Shape& shape) const {
  const auto fits = [](Extent wanted, std::int64_t actual) {
    return wanted.name || wanted.value == actual;
  };
  if (!std::equal(shape.begin(), shape.end(), shape_.begin(), shape_.begin() + rank_, fits)) {
    refuse_shape("shape " + spell_shape(shape));
  }
}

void Tensor::expect_layout(const Layout& layout) const {
  if (size() == 0) return;
  std::int64_t dense = 1;
  for (int axis = rank_ - 1; axis >= layout.loose_axes; dense *= shape_[axis--]) {
    if (strides_[axis] == dense) continue;
    const std::string from = " from axis " + std::to_string(layout.loose_axes) + " on";
    refuse(name_, "contiguous row-major strides" + (layout.loose_axes ? from : ""),
           "strides " + spell(strides_) + " for shape " + spell(shape_));
  }
  const int step = layout.stride_alignment / item_size();
  for (int axis = 0; axis < layout.loose_axes; ++axis) {
    if (strides_[axis] >= dense && strides_[axis] <= INT_MAX && strides_[axis] % step == 0) {
      continue;
    }
    refuse(name_,
           "a stride on axis " + std::to_string(axis) + " that is a multiple of " +
               std::to_string(step) + ", at least " + std::to_string(dense) + " and under 2**31",
           "strides " + spell(strides_));
  }
  if (!data_) refuse(name_, "a tensor with memory behind it", "a null address");
  if (const auto excess = reinterpret_cast<std::uintptr_t>(data_) % layout.alignment) {
    refuse(name_, "an address aligned to " + std::to_string(layout.alignment) + " bytes",
           "one that is " + std::to_string(excess) + " past such a boundary");
  }
}

void Tensor::expect_at_least(std::int64_t elements, const char* helper) const {
  if (size() >= elements) return;
  refuse(name_, "at least " + std::to_string(elements) + " elements (see " + helper + ")",
         std::to_string(size()));
}

void Tensor::refuse_shape(const std::string& expected) const {
  refuse(name_, expected, spell(shape_));
}

std::int64_t Tensor::size() const {
  std::int64_t elements = 1;
  for (int axis = 0; axis < rank_; ++axis) elements *= shape_[axis];
  return elements;
}

std::pair<std::uintptr_t, std::uintptr_t> Tensor::span() const {
  const auto first = reinterpret_cast<std::uintptr_t>(data_);
  if (size() == 0) return {first, first};
  std::uintptr_t last = 0;
  for (int axis = 0; axis < rank_; ++axis) last += (shape_[axis] - 1) * strides_[axis];
  return {first, first + (last + 1) * item_size()};
}

std::string Tensor::spell(const Axes& axes) const {
  const std::vector<Extent> extents(axes.begin(), axes.begin() + rank_);
  return spell_shape({extents.data(), extents.data() + rank_});
}

}  // namespace kbuild
