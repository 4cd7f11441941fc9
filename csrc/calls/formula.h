// An expression of a declaration. kbuild/calls/expressions.py gives the same results.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace kbuild {

// What a slot holds: any i64 or u64, an address, or the bits of a float.
using Value = __int128;

std::string spell(Value value);

struct Node {
  enum class Kind {
    kNumber,
    kSlot,
    kAdd,
    kSubtract,
    kMultiply,
    kDivide,
    kRemainder,
    kDivideUp,
    kMin,
    kMax,
    kEqual,
    kUnequal,
    kLess,
    kAtMost,
    kGreater,
    kAtLeast,
    kAnd,
    kOr,
  };
  static Kind kind_of(const std::string& name);

  Kind kind;
  std::uint64_t number;  // or the slot
  std::vector<Node> operands;
};

struct Formula {
  struct Variable {
    std::string name;
    int slot;
  };

  // Refuses an overflow, and a division by zero.
  Value evaluate(const Value* slots) const {
    return root.kind == Node::Kind::kSlot ? slots[root.number] : evaluate(root, slots);
  }

  // Such as "n = 3, d = 8".
  std::string spell_variables(const Value* slots) const;

  std::string text;
  Node root;
  std::vector<Variable> variables;

 private:
  Value evaluate(const Node& node, const Value* slots) const;
  Value combine(Node::Kind kind, Value left, Value right, const Value* slots) const;
};

}  // namespace kbuild
