// A caller's tensor, and the checks that it must pass before a kernel sees its address.
#pragma once

#include "producer.h"

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>

namespace kbuild {

using DataType = DLDataType;
using Types = std::initializer_list<DataType>;

constexpr DataType kInt32{kDLInt, 32, 1}, kInt64{kDLInt, 64, 1};
constexpr DataType kUint8{kDLUInt, 8, 1}, kUint64{kDLUInt, 64, 1};
constexpr DataType kFloat16{kDLFloat, 16, 1}, kFloat32{kDLFloat, 32, 1};
constexpr DataType kBfloat16{kDLBfloat, 16, 1};
constexpr DataType kE4M3{kDLFloat8_e4m3fn, 8, 1}, kE8M0{kDLFloat8_e8m0fnu, 8, 1};

// An axis of an expected shape: a number, or a name that stands for any extent.
struct Extent {
  Extent(std::int64_t value) : value(value) {}
  Extent(const char* name) : name(name) {}

  std::int64_t value = 0;
  const char* name = nullptr;
};

// It borrows a braced list, which lasts for the call that it is written in.
class Shape {
 public:
  Shape(std::initializer_list<Extent> axes) : Shape(axes.begin(), axes.end()) {}
  Shape(const Extent* begin, const Extent* end) : begin_(begin), end_(end) {}

  const Extent* begin() const { return begin_; }
  const Extent* end() const { return end_; }

 private:
  const Extent *begin_, *end_;
};

// Row-major, except that the first `loose_axes` may have gaps between their entries.
struct Layout {
  int alignment = 16;  // in bytes
  int loose_axes = 0;
  int stride_alignment = 16;
};

constexpr Layout kSpacedRows{16, 1};

class Tensor {
 public:
  Tensor() = default;  // an argument that was left out
  Tensor(const char* name, const DLTensor& exported);

  // Each of these raises BoundaryMismatch.
  void expect_type(Types types) const;
  void expect_shape(const Shape& shape) const;
  void expect_layout(const Layout& layout) const;
  void expect_at_least(std::int64_t elements, const char* helper) const;
  [[noreturn]] void refuse_shape(const std::string& expected) const;

  explicit operator bool() const { return name_ != nullptr; }
  const char* name() const { return name_; }
  DataType type() const { return type_; }
  template <typename T = void>
  T* data() const {
    return static_cast<T*>(data_);
  }

  // Valid once the shape and the layout are checked, which bounds them. -1 is the last axis.
  int extent(int axis) const { return static_cast<int>(shape_[axis < 0 ? rank_ + axis : axis]); }
  int stride(int axis) const { return static_cast<int>(strides_[axis]); }
  int rank() const { return rank_; }
  std::int64_t size() const;
  // The addresses from the first element to just past the last.
  std::pair<std::uintptr_t, std::uintptr_t> span() const;

 private:
  static constexpr int kMaxRank = 8;
  using Axes = std::array<std::int64_t, kMaxRank>;
  std::string spell(const Axes& axes) const;
  int item_size() const { return type_.bits / 8; }

  const char* name_ = nullptr;
  void* data_ = nullptr;
  DataType type_{};
  int rank_ = 0;
  Axes shape_{}, strides_{};
};

}  // namespace kbuild
