"""From the text of a declaration to its record.

Python's own parser would not do: `in`, `from` and `lambda` are fair names for a C argument.
"""

import math
import re
from collections.abc import Callable, Collection
from functools import lru_cache, reduce
from typing import TypeVar

from .checks import check
from .declaration import Declaration, Device, Parameter, Scalar, Stream, Tensor, TypeVariable
from .elements import ELEMENTS, INTEGER_RANGES, SCALARS
from .errors import BadDeclaration
from .expressions import Compound, Expression, Stride, Tree

MAX_CHARACTERS = 8192
MAX_EXPRESSION_WORDS = 200
MAX_NESTING = 16

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_WORD = re.compile(r"(?:[\d.]+[eE][-+]\d|[\w.])+|->|//|[:=!<>]=|\S")
_ACCESSES = ("out", "inout", "scratch")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_FUNCTIONS = ("cdiv", "min", "max", "stride")
_LARGEST = {"f32": float.fromhex("0x1.fffffep127"), "f64": math.inf}

_Item = TypeVar("_Item")


def parse(text: str) -> Declaration:
    """Raises BadDeclaration."""
    return _parse_line(" ".join(text.split()))


@lru_cache(maxsize=1024)  # a recipe and its manifests have the same lines
def _parse_line(line: str) -> Declaration:
    if len(line) > MAX_CHARACTERS:
        raise BadDeclaration(f"a declaration may have at most {MAX_CHARACTERS} characters")
    declaration = _Parser(line).declaration()
    check(declaration)
    return declaration


class _Words:
    """A cursor, whose refusals say where it stands."""

    def __init__(self, line: str) -> None:
        self.line, self.place = line, 0
        self._words = list(_WORD.finditer(line))

    def peek(self, ahead: int = 0) -> str:
        index = self.place + ahead
        return self._words[index][0] if index < len(self._words) else ""

    def take(self, *wanted: str) -> str | None:
        if (word := self.peek()) not in wanted:
            return None
        self.place += 1
        return word

    def expect(self, wanted: str, description: str = "") -> None:
        if not self.take(wanted):
            raise self.unexpected(description or f"`{wanted}`")

    def name(self, description: str) -> str:
        if not _NAME.fullmatch(word := self.peek()):
            raise self.unexpected(description)
        self.place += 1
        return word

    def one_of(self, known: Collection[str], description: str) -> str:
        if not (word := self.take(*known)):
            raise self.unexpected(description, known)
        return word

    def integer(self, description: str) -> int:
        if not re.fullmatch(r"0|[1-9][0-9]{0,19}|0[xX][0-9a-fA-F]{1,16}", word := self.peek()):
            raise self.unexpected(description)
        self.place += 1
        return int(word, 0)

    def text_since(self, place: int) -> str:
        return self.line[self._words[place].start() : self._words[self.place - 1].end()]

    def unexpected(self, description: str, known: Collection[str] = ()) -> BadDeclaration:
        found = repr(self.peek()) if self.peek() else "the end"
        return self.refusal(f"expected {description}, but found {found}", known)

    def refusal(self, reason: str, known: Collection[str] = ()) -> BadDeclaration:
        before = self.line[: self._words[self.place - 1].end()] if self.place else ""
        shown = before if len(before) <= 40 else f"...{before[-37:]}"
        where = f"after `{shown}`" if shown else "at the start"
        return BadDeclaration(f"{where}: {reason}", self.peek(), known)


class _Parser(_Words):
    _start = _nesting = 0  # of the expression that is being read

    def declaration(self) -> Declaration:
        parameters: list[Parameter] = []
        while self.peek() not in ("", "->", "where") or self.peek(1) == ":":
            parameters.append(self._parameter())
            if not self.take(","):
                break
        returns_status = bool(self.take("->") and self.one_of(["status"], "`status`"))
        conditions = self._list(lambda: self._whole(self._either)) if self.take("where") else []
        if self.peek():
            expected = "`where`" if returns_status else "a comma, `-> status` or `where`"
            raise self.unexpected("a comma" if conditions else expected)
        return Declaration(tuple(parameters), returns_status, tuple(conditions), self.line)

    def _parameter(self) -> Parameter:
        name = self.name("the name of an argument")
        if name in ("stream", "device") and self.peek() != ":":
            return Stream() if name == "stream" else Device()
        self.expect(":", f"a colon and a type, as in `{name}: i32`")
        ahead = 1
        while self.peek(ahead) == "|":
            ahead += 2
        if "[" in (self.peek(ahead), self.peek(2)) or self.peek() in _ACCESSES:
            return self._tensor(name)
        if self.peek(1) == "|":
            choices = self._list(lambda: self.one_of(ELEMENTS, "an element type"), "|")
            return TypeVariable(name, tuple(choices))
        kind = self.one_of(SCALARS, "the type of a value, or a tensor such as `f32[n]`")
        if self.take(":="):
            return Scalar(name, kind, formula=self._whole(self._sum))
        return Scalar(name, kind, self._default(kind) if self.take("=") else None)

    def _tensor(self, name: str) -> Tensor:
        access = "in" if self.peek(1) in ("[", "|") else self.one_of(_ACCESSES, "how it is used")
        kind = "|".join(self._list(lambda: self.name("an element type"), "|"))
        self.expect("[", "a shape, such as `[n]`")
        any_rank = bool(self.take("*"))
        axes = self._list(lambda: self._whole(self._sum)) if any_rank or self.peek() != "]" else []
        self.expect("]", "a comma or `]`")
        optional = self.take("?")
        alignment = self.integer("a number of bytes") if self.take("align") else None
        optional = optional or self.take("?")
        return Tensor(name, kind, tuple(axes), access, any_rank, bool(optional), alignment)

    def _default(self, kind: str) -> float:
        if kind == "bool":
            return self.one_of(("true", "false", "True", "False"), "a truth value")[0] in "tT"
        sign = -1 if self.take("-") else 1
        if kind in INTEGER_RANGES:
            if (whole := sign * self.integer("a whole number")) not in INTEGER_RANGES[kind]:
                raise self.refusal(f"{whole} does not fit {kind}")
            return whole
        if not re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|inf", self.peek()):
            raise self.unexpected("a number")
        word, self.place = self.peek(), self.place + 1
        if word != "inf" and (float(word) > _LARGEST[kind] or math.isinf(float(word))):
            raise self.refusal(f"{word} does not fit {kind}")
        return sign * float(word)

    def _list(self, item: Callable[[], _Item], separator: str = ",") -> list[_Item]:
        items = [item()]
        while self.take(separator) and (separator != "," or self.peek() not in ("", "]", ")")):
            items.append(item())
        return items

    # Expressions, from the loosest bond to the tightest

    def _whole(self, tree: Callable[[], Tree]) -> Expression:
        self._start = self.place
        return Expression(tree(), self.text_since(self._start))

    def _either(self) -> Tree:
        return _joined("or", self._list(self._both, "or"))

    def _both(self) -> Tree:
        return _joined("and", self._list(self._comparison, "and"))

    def _comparison(self) -> Tree:
        left = self._sum()
        if (negated := self.take("not")) or self.peek() == "in":
            self.expect("in")
            test, joint = ("!=", "and") if negated else ("==", "or")
            return _joined(joint, [Compound(test, (left, each)) for each in self._bracketed()])
        tests: list[Tree] = []
        while test_word := self.take(*_COMPARISONS):
            tests.append(Compound(test_word, (left, left := self._sum())))
        if not tests:
            raise self.unexpected("a comparison, such as `==`, `<=` or `in`")
        return _joined("and", tests)

    def _sum(self) -> Tree:
        tree = self._product()
        while operator := self.take("+", "-"):
            tree = Compound(operator, (tree, self._product()))
        return tree

    def _product(self) -> Tree:
        tree = self._factor()
        while operator := self.take("*", "/", "//", "%"):
            tree = Compound(operator[0], (tree, self._factor()))
        return tree

    def _factor(self) -> Tree:
        if self.place - self._start > MAX_EXPRESSION_WORDS:
            raise self.refusal(f"an expression may have at most {MAX_EXPRESSION_WORDS} parts")
        if self.take("-"):
            return Compound("-", (0, self._factor()))
        if self.peek() == "(":
            return self._bracketed(count=1)[0]
        if not _NAME.fullmatch(self.peek()):
            return self.integer("a name or a whole number")
        if self.peek(1) != "(":
            return self.name("a name")
        function = self.one_of(_FUNCTIONS, "a function")
        if function == "stride":
            return self._stride()
        operands = self._bracketed(count=2 if function == "cdiv" else None)
        return reduce(lambda left, right: Compound(function, (left, right)), operands)

    def _stride(self) -> Stride:
        self.expect("(")
        tensor = self.name("a tensor")
        self.expect(",")
        axis = self.integer("the number of an axis, from 0")
        self.expect(")")
        return Stride(tensor, axis)

    def _bracketed(self, count: int | None = None) -> list[Tree]:
        self.expect("(")
        self._nesting += 1
        if self._nesting > MAX_NESTING:
            raise self.refusal(f"brackets may be nested at most {MAX_NESTING} deep")
        trees = self._list(self._sum)
        self._nesting -= 1
        self.expect(")")
        if count not in (None, len(trees)):
            raise self.refusal(f"expected {count} in these brackets, but found {len(trees)}")
        return trees


def _joined(operator: str, trees: list[Tree]) -> Tree:
    return trees[0] if len(trees) == 1 else Compound(operator, tuple(trees))
