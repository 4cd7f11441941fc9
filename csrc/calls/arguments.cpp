#include "arguments.h"

#include <algorithm>
#include <memory>

namespace kbuild {

Arguments::Arguments(const Table& table) : table_(table) {
  std::fill_n(slots_, table.slot_count, 0);  // as they stay for a tensor that is left out
  std::fill_n(sources_, table.slot_count, 0);
}

Arguments::~Arguments() { std::destroy_n(views_, view_count_); }

void Arguments::read(PyObject* const* objects, PyObject* missing) {
  const auto given = [&](const auto& rule) {
    if (objects[rule.place] == missing) wrong_type(rule.name, "an argument", "none");
    return objects[rule.place];
  };
  if (table_.stream_slot != kNoSlot) {
    PyObject* stream = objects[table_.scalars.size() + table_.tensors.size()];
    if (stream != Py_None) stream_ = stream_handle(stream);
  }
  for (const ScalarRule& rule : table_.scalars) {
    slots_[rule.slot] = rule.type->read(rule.name, given(rule));
  }
  for (const TensorRule& rule : table_.tensors) {
    PyObject* object = given(rule);
    if (object != Py_None || !rule.optional) read_tensor(rule, object);
  }
  for (const Step& step : table_.steps) take(step);
  for (int index = 0; index < view_count_; ++index) expect_shape(views_[index]);
  if (table_.stream_slot != kNoSlot) slots_[table_.stream_slot] = stream_.value_or(0);
  if (table_.device_slot != kNoSlot) slots_[table_.device_slot] = gpu_.value_or(0);
}

void Arguments::read_tensor(const TensorRule& rule, PyObject* object) {
  Producer& producer = Producer::of(object);
  Exported exported = table_.on_gpu
                          ? producer.for_gpu(rule.name.c_str(), object, stream_.value_or(0))
                          : producer.for_cpu(rule.name.c_str(), object);
  expect_device(rule, exported.tensor.device);
  if (table_.stream_slot != kNoSlot && gpu_ && !stream_) stream_ = producer.current_stream(*gpu_);
  read_type(rule, exported.tensor.dtype);
  if (rule.written && !exported.writable) {
    wrong_value(rule.name, "a writable tensor", "a read-only one");
  }
  if (rule.written && table_.heeds_autograd && producer.is_watched_by_autograd(object)) {
    wrong_value(rule.name, "a tensor that may be written without autograd's knowledge",
                "one that requires grad; detach it, or call under torch.no_grad()");
  }
  const View& view = *new (views_ + view_count_) View(rule, std::move(exported));
  ++view_count_;
  slots_[rule.slot] = view.address();
  if (!rule.may_be_longer) read_sizes(view);
  expect_own_memory(view);
}

void Arguments::expect_device(const TensorRule& rule, DLDevice device) {
  const auto refuse_for = [&](const std::string& place) {
    wrong_value(rule.name, "a tensor on " + place, "one on " + spell_device(device));
  };
  if (!table_.on_gpu) {
    if (!is_cpu(device)) refuse_for("the CPU");
    return;
  }
  if (!is_cuda(device)) refuse_for("a CUDA device");
  if (gpu_ && device.device_id != *gpu_) {
    refuse_for(spell_device({kDLCUDA, *gpu_}) + ", where " + views_[0].rule().name + " is");
  }
  gpu_ = device.device_id;
}

void Arguments::read_type(const TensorRule& rule, DLDataType type) {
  if (rule.type_slot != kNoSlot && sources_[rule.type_slot]) {
    const View& source = views_[sources_[rule.type_slot] - 1];
    if (type == source.type()) return;
    wrong_type(rule.name,
               "element type " + spell_type(source.type()) + ", as " + source.rule().name + " has",
               spell_type(type));
  }
  const auto found = std::find(rule.types.begin(), rule.types.end(), type);
  if (found == rule.types.end()) {
    std::string choices;
    for (const auto each : rule.types)
      choices += (choices.empty() ? "" : " or ") + spell_type(each);
    wrong_type(rule.name, "element type " + choices, spell_type(type));
  }
  if (rule.type_slot == kNoSlot) return;
  slots_[rule.type_slot] = found - rule.types.begin();
  sources_[rule.type_slot] = view_count_ + 1;
}

void Arguments::read_sizes(const View& view) {
  int index = 0;
  for (const AxisRule& axis : view.rule().axes) {
    slots_[axis.stride_slot] = view.stride(index);
    sources_[axis.stride_slot] = view_count_;
    const std::int64_t extent = view.extent(index++);
    if (axis.size_slot == kNoSlot) continue;
    if (!sources_[axis.size_slot]) {
      slots_[axis.size_slot] = extent;
      sources_[axis.size_slot] = view_count_;
    } else if (slots_[axis.size_slot] != extent) {
      refuse_extent(view, axis, slots_[axis.size_slot]);
    }
  }
}

void Arguments::expect_own_memory(const View& view) const {
  for (const View* other = views_; other != &view; ++other) {
    if (!(view.rule().written || other->rule().written) || !view.overlaps(*other)) continue;
    const auto [written, sharer] =
        view.rule().written ? std::pair(&view, other) : std::pair(other, &view);
    wrong_value(written->rule().name, "memory of its own",
                "memory shared with " + sharer->rule().name);
  }
}

void Arguments::take(const Step& step) {
  const Formula& formula = step.formula;
  const Value value = formula.evaluate(slots_);
  const int source = source_of(formula);
  const auto blamed = [&] { return source ? views_[source - 1].rule().name : step.name; };
  if (step.slot == kNoSlot) {
    if (!value) wrong_value(blamed(), formula.text, formula.spell_variables(slots_));
    return;
  }
  if (!step.type->holds(value)) {
    const std::string origin = formula.text == step.name ? "" : " from " + formula.text;
    wrong_value(blamed(), step.name + " to be " + step.type->spell_range(), spell(value) + origin);
  }
  slots_[step.slot] = value;
  sources_[step.slot] = source;
}

int Arguments::source_of(const Formula& formula) const {
  for (const Formula::Variable& variable : formula.variables) {
    if (sources_[variable.slot]) return sources_[variable.slot];
  }
  return 0;
}

void Arguments::expect_shape(const View& view) const {
  const TensorRule& rule = view.rule();
  if (rule.may_be_longer) {
    std::int64_t needed = 1;
    for (const AxisRule& axis : rule.axes) {
      const Value extent = axis.extent.evaluate(slots_);
      if (extent < 0 || __builtin_mul_overflow(needed, extent, &needed)) {
        refuse_extent(view, axis, extent);
      }
    }
    if (view.size() >= needed) return;
    wrong_value(rule.name, "at least " + spell(needed) + " elements, for " + rule.shape,
                spell(view.size()));
  }
  int index = 0;
  for (const AxisRule& axis : rule.axes) {
    const Value extent = axis.extent.evaluate(slots_);
    if (extent != view.extent(index++)) refuse_extent(view, axis, extent);
  }
}

void Arguments::refuse_extent(const View& view, const AxisRule& axis, Value expected) const {
  std::string shape = "shape " + view.rule().shape;
  if (!axis.extent.variables.empty())
    shape += " with " + axis.extent.text + " = " + spell(expected);
  if (axis.size_slot != kNoSlot && sources_[axis.size_slot]) {
    shape += ", as in " + views_[sources_[axis.size_slot] - 1].rule().name;
  }
  wrong_value(view.rule().name, shape, view.spell_shape());
}

}  // namespace kbuild
