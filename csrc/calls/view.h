// A caller's tensor as its declaration sees it: with the leading axes as one.
#pragma once

#include "producer.h"
#include "table.h"

namespace kbuild {

class View {
 public:
  // Refuses a wrong rank, layout or alignment.
  View(const TensorRule& rule, Exported exported);

  const TensorRule& rule() const { return rule_; }
  std::uintptr_t address() const { return address_; }
  DLDataType type() const { return exported_.tensor.dtype; }
  std::int64_t extent(int axis) const { return extents_[axis]; }
  std::int64_t stride(int axis) const { return strides_[axis]; }
  std::int64_t size() const { return size_; }
  std::string spell_shape() const;

  // True also where it is too hard to tell.
  bool overlaps(const View& other) const;

 private:
  // Equal pieces of memory at equal distances, which hold all of a tensor.
  struct Rows {
    std::int64_t pitch, width;  // in bytes
  };

  void join_leading_axes();
  void settle_strides();
  void expect_elements_apart() const;
  void measure();
  void expect_aligned() const;
  Rows rows() const;
  [[noreturn]] void refuse_strides(const std::string& expected) const;
  bool may_have_gaps(int axis) const {
    return !rule_.may_be_longer && rule_.axes[axis].may_have_gaps;
  }
  int item_size() const { return type().bits / 8; }

  const TensorRule& rule_;
  Exported exported_;
  std::uintptr_t address_;
  int rank_;
  std::int64_t size_ = 1, bytes_ = 0;  // the bytes reach from the first element to past the last
  std::int64_t extents_[kMaxAxes], strides_[kMaxAxes];
};

}  // namespace kbuild
