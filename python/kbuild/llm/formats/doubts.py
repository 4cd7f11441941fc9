"""What a checkpoint says that admission does not understand. Each doubt is a refusal."""

import reprlib
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, ClassVar

from msgspec import Struct

from kbuild.errors import MissingCapability

_MOST_NAMED = 8
_SAYS_NOTHING: tuple[object, ...] = (None, "", [], {})


class Accounted(Struct, frozen=True, kw_only=True):
    """An object of quantisation settings, in which every key must be accounted for.

    A key is a field, which is read; or one of RECORDS, which only tell how the checkpoint was made
    or how some engine should run it; or one of VALUES, understood with the values listed there.
    """

    RECORDS: ClassVar[frozenset[str]] = frozenset()
    VALUES: ClassVar[Mapping[str, Collection[str]]] = {}


class Doubt(Struct, frozen=True):
    path: tuple[str, ...]  # of keys, from the outermost
    text: str
    place: str = ""  # the file or the module

    def is_waived_by(self, key: str) -> bool:
        """By its own name, by that of an object that holds it, or by a dotted run of them."""
        return f".{key.removeprefix('quantization_config.')}." in f".{'.'.join(self.path)}."


def doubt(path: tuple[str, ...], value: object, place: str = "") -> Doubt:
    return Doubt(path, f"{'.'.join(path)}={reprlib.repr(value)}", place)


def spelled(value: object) -> str:
    return str(value).lower().removeprefix("torch.")


def doubts_in(parsed: object, given: Any, path: tuple[str, ...] = ()) -> Iterator[Doubt]:
    """The keys of `given`, at any depth, that its parsed form does not account for."""
    if isinstance(parsed, Accounted):
        for key, value in given.items():
            if value in _SAYS_NOTHING or key in parsed.RECORDS:
                continue
            if key in parsed.__struct_fields__ and key not in parsed.VALUES:
                yield from doubts_in(getattr(parsed, key), value, (*path, key))
            elif spelled(value) not in parsed.VALUES.get(key, ()):
                yield doubt((*path, key), value)
    elif isinstance(parsed, dict | tuple):
        for key, each in parsed.items() if isinstance(parsed, dict) else enumerate(parsed):
            yield from doubts_in(each, given[key], (*path, str(key)))


def settle(doubts: Iterable[Doubt], ignored_keys: Collection[str]) -> tuple[str, ...]:
    """Notes on the doubts that the user has waived. Any other is refused."""
    waived: dict[str, Doubt] = {}
    standing: dict[str, Doubt] = {}
    for each in doubts:
        found = waived if any(map(each.is_waived_by, ignored_keys)) else standing
        found.setdefault(each.path[-1], each)
    if standing:
        raise _refusal(list(standing.values())[:_MOST_NAMED])
    return tuple(f"{each.text} is not understood, and is ignored" for each in waived.values())


def _refusal(doubts: Collection[Doubt]) -> MissingCapability:
    flags = shlex.join(word for each in doubts for word in ("--ignore-key", each.path[-1]))
    return MissingCapability(
        "the model",
        ", ".join(each.text for each in doubts),
        ", ".join(dict.fromkeys(each.place for each in doubts)),
        "this is not understood, so what it does to the numbers is unknown",
        f"if you know it to be harmless, pass {flags}",
    )
