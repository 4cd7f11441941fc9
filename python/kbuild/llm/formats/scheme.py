"""A checkpoint's quantisation settings, as rules that give each module its format."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import translate
from math import prod

from msgspec import Struct

from kbuild.errors import UnreadableInput
from kbuild.llm.formats import UNQUANTISED, Format
from kbuild.llm.formats.doubts import Accounted, Doubt

WEIGHT_ONLY = "the checkpoint also quantises activations; these kernels keep them at 16 bits"
MAX_MATCH_SECONDS = 1
MAX_REPEATS = 100_000

_REPEAT = re.compile(r"\{0*(\d{1,9})")
_HAS_WILDCARD = re.compile(r"[*?+^$|(\[\\]")
_NUMBERED_EXPERT = re.compile(r"experts.*\d")


class Pattern:
    """A regular expression from a checkpoint, which may be one that backtracks for ever."""

    def __init__(self, text: str, source: str) -> None:
        import regex  # unlike `re` it takes a time limit; most checkpoints have no pattern

        self.text, self._source = text, source
        # `regex` unrolls counted repeats as it compiles them, and nested ones multiply.
        if prod(max(1, int(count)) for count in _REPEAT.findall(text)) > MAX_REPEATS:
            raise UnreadableInput(source, f"{text!r} has more than {MAX_REPEATS} counted repeats")
        try:
            self._compiled = regex.compile(text)
        except (regex.error, OverflowError, RecursionError) as error:
            raise UnreadableInput(source, f"{text!r} is no regular expression: {error}") from error

    def matches(self, module: str) -> bool:
        try:
            return bool(self._compiled.match(module, timeout=MAX_MATCH_SECONDS))
        except TimeoutError:
            reason = f"{self.text!r} takes more than {MAX_MATCH_SECONDS} s to match {module}"
            raise UnreadableInput(self._source, reason) from None


class Modules(Struct, frozen=True):
    """Some modules of a model: by full name, by a run of its dotted parts, or by pattern."""

    names: frozenset[str] = frozenset()
    runs: frozenset[str] = frozenset()
    patterns: tuple[Pattern, ...] = ()

    def __contains__(self, module: str) -> bool:
        return (
            module in self.names
            or any(pattern.matches(module) for pattern in self.patterns)
            or (bool(self.runs) and not self.runs.isdisjoint(_runs(module)))
        )


Rule = tuple[Modules, Format]


class Method(Accounted, frozen=True, kw_only=True):
    """The settings that most of transformers' quantisers share."""

    quant_method: str = ""
    lm_head: bool = False
    modules_to_not_convert: tuple[str, ...] = ()
    ignored_layers: tuple[str, ...] = ()
    llm_int8_skip_modules: tuple[str, ...] = ()

    def skipped(self, source: str) -> Rule:
        entries = self.modules_to_not_convert + self.ignored_layers + self.llm_int8_skip_modules
        return listed(entries, source), UNQUANTISED


class Scheme(Struct, frozen=True, kw_only=True):
    base: Format = UNQUANTISED  # of any module that does hold quantised tensors
    rules: tuple[Rule, ...] = ()  # the first match wins
    only_by_rule: bool = False  # a module that no rule matches is unquantised
    quantises_head: bool = False
    kv_dtype: str | None = None
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    unknown_method: Doubt | None = None  # stands even where every weight looks plain
    idle_tensors: frozenset[str] = frozenset()  # which may lie beside a weight, and mean nothing

    def format_of(self, spellings: Sequence[str]) -> Format:
        """The declared format of the module that has these names."""
        for modules, format in self.rules:
            if any(name in modules for name in spellings):
                return format
        return UNQUANTISED if self.only_by_rule else self.base

    @property
    def singles_out_experts(self) -> bool:
        """Unless it does, one expert speaks for the hundreds in its layer."""
        return any(
            _NUMBERED_EXPERT.search(text)
            for modules, _ in self.rules
            for text in (*modules.names, *modules.runs, *(p.text for p in modules.patterns))
        )


def has_wildcard(entry: str) -> bool:
    return bool(_HAS_WILDCARD.search(entry))


def listed(entries: Sequence[str], source: str, *, globs: bool = False) -> Modules:
    """A list such as `modules_to_not_convert`, in which `mlp.gate` is not `mlp.gate_proj`."""
    wild = [entry for entry in entries if has_wildcard(entry)]
    texts = (
        translate(entry) if globs or entry.startswith("*") else rf"(?:{entry})(?:(?<=\.)|\.|$)"
        for entry in wild
    )
    return Modules(
        runs=frozenset(entry.strip(".") for entry in set(entries).difference(wild)),
        patterns=tuple(Pattern(text, source) for text in texts),
    )


def _runs(module: str) -> Iterable[str]:
    parts = module.split(".")
    return (".".join(parts[start:end]) for end in range(1, len(parts) + 1) for start in range(end))
