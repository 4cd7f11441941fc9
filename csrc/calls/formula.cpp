#include "formula.h"

#include "objects.h"

#include <algorithm>
#include <iterator>
#include <stdexcept>

namespace kbuild {
namespace {

// Rounds down, as Python does.
Value quotient(Value left, Value right) {
  const Value towards_zero = left / right;
  return towards_zero - (towards_zero * right != left && (left < 0) != (right < 0));
}

}  // namespace

std::string spell(Value value) {
  return value < 0 ? "-" + spell(-value) : std::to_string(static_cast<std::uint64_t>(value));
}

Node::Kind Node::kind_of(const std::string& name) {
  constexpr const char* kNames[] = {"number", "slot", "+",  "-", "*",  "/", "%",  "cdiv", "min",
                                    "max",    "==",   "!=", "<", "<=", ">", ">=", "and",  "or"};
  const auto found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames)) throw std::invalid_argument("no operator " + name);
  return static_cast<Kind>(found - kNames);
}

std::string Formula::spell_variables(const Value* slots) const {
  std::string spelt;
  for (const Variable& variable : variables) {
    spelt += (spelt.empty() ? "" : ", ") + variable.name + " = " + spell(slots[variable.slot]);
  }
  return spelt.empty() ? "what can never hold" : spelt;
}

Value Formula::evaluate(const Node& node, const Value* slots) const {
  using Kind = Node::Kind;
  const auto holds = [&](const Node& operand) { return evaluate(operand, slots) != 0; };
  const std::vector<Node>& operands = node.operands;
  switch (node.kind) {
    case Kind::kNumber:
      return node.number;
    case Kind::kSlot:
      return slots[node.number];
    case Kind::kAnd:
      return std::all_of(operands.begin(), operands.end(), holds);
    case Kind::kOr:
      return std::any_of(operands.begin(), operands.end(), holds);
    default:
      break;
  }
  const Value left = evaluate(operands[0], slots);
  const Value result = combine(node.kind, left, evaluate(operands[1], slots), slots);
  if (result < INT64_MIN || result > UINT64_MAX) {
    wrong_value("", text + " with no overflow of 64 bits", spell_variables(slots));
  }
  return result;
}

Value Formula::combine(Node::Kind kind, Value left, Value right, const Value* slots) const {
  using Kind = Node::Kind;
  if (right == 0 && kind >= Kind::kDivide && kind <= Kind::kDivideUp) {
    wrong_value("", text + " with no division by zero", spell_variables(slots));
  }
  Value product;
  switch (kind) {
    case Kind::kAdd:
      return left + right;
    case Kind::kSubtract:
      return left - right;
    case Kind::kMultiply:
      return __builtin_mul_overflow(left, right, &product) ? Value{1} << 64 : product;
    case Kind::kDivide:
      return quotient(left, right);
    case Kind::kRemainder:
      return left - quotient(left, right) * right;
    case Kind::kDivideUp:
      return -quotient(-left, right);
    case Kind::kMin:
      return std::min(left, right);
    case Kind::kMax:
      return std::max(left, right);
    case Kind::kEqual:
      return left == right;
    case Kind::kUnequal:
      return left != right;
    case Kind::kLess:
      return left < right;
    case Kind::kAtMost:
      return left <= right;
    case Kind::kGreater:
      return left > right;
    default:
      return left >= right;
  }
}

}  // namespace kbuild
