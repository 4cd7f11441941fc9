"""`kbuild diff`, and a difference laid out for people."""

import re
import resource
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress
from operator import itemgetter
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kbuild.cli.common import Answer, counted, kbuild_command

if TYPE_CHECKING:
    from kbuild.inspection.changes.report import Change, Difference

_Key = TypeVar("_Key")

_SHOWN = 10  # lines of one kind, for one library
_NAME_WIDTH = 110
_DIGEST = re.compile(r"\b([0-9a-f]{12})[0-9a-f]{52}\b")
_COSTS = ("spills", "registers", "shared", "stack")  # the dearest first
_RETURN_TYPE = re.compile(r"\A(void|(\w+::)*enable_if<.*?>::type) ")
_ANONYMOUS = "(anonymous namespace)::"


@kbuild_command(example="kbuild diff released.whl build/bundle --breaking")
@click.argument("old")
@click.argument("new")
@click.option("--breaking", is_flag=True, help="Exit with 1 if NEW cannot take the place of OLD.")
def command(old: str, new: str, breaking: bool) -> Answer:
    """Show what changed between two bundles, wheels or libraries.

    It compares exports, signatures, the GPUs served, what the host needs, inputs, and each
    kernel's code and resources. Nothing is loaded or run, and no signature is checked.
    """
    from kbuild.api.diff import diff

    # Each library with GPU code stays mapped, which keeps a file open, and wheels have thousands.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    difference = diff(old, new)
    lines = list(_describe(difference))
    return Answer(difference.to_dict(), lines, difference.errors(breaking=breaking))


def _describe(difference: "Difference") -> Iterator[str]:
    for library, changes in _grouped(difference.changes, lambda one: one.library).items():
        yield library or "as a whole"
        for kind, alike in _grouped(changes, lambda one: one.kind).items():
            alike.sort(key=lambda one: not one.breaking)
            for breaking, line in _first(list(_LAYOUTS.get(kind, _plain)(alike))):
                yield f"{'!' if breaking else ' '} {kind:<10} {line}"
        yield ""
    unread = [f"not compared: {one.error.source}: {one.reason}" for one in difference.unread]
    yield from (line for _, line in _first([(False, line) for line in unread]))
    if difference.changes:
        broken = len(difference.breaking) or "none"
        yield f"{counted(len(difference.changes), 'change')}, {broken} breaking"
    else:
        yield "no changes" if difference.same else "no changes in what could be read"


def _grouped(
    changes: Iterable["Change"], key: Callable[["Change"], _Key]
) -> dict[_Key, list["Change"]]:
    groups: dict[_Key, list[Change]] = {}
    for change in changes:
        groups.setdefault(key(change), []).append(change)
    return groups


_Line = tuple[bool, str]  # whether it is of a breaking change, and its text


def _first(lines: list[_Line]) -> list[_Line]:
    if len(lines) <= _SHOWN + 1:
        return lines
    rest = lines[_SHOWN:]
    more = f"and {len(rest):,} more (--json lists them)"
    return [*lines[:_SHOWN], (any(breaking for breaking, _ in rest), more)]


def _plain(changes: Sequence["Change"]) -> Iterator[_Line]:
    return ((change.breaking, _transition(change.name, change)) for change in changes)


def _exports(changes: Sequence["Change"]) -> Iterator[_Line]:
    from kbuild.binary.demangle import demangle

    names = demangle(change.name for change in changes[: _SHOWN + 1])
    return ((one.breaking, _transition(names.get(one.name, ""), one)) for one in changes)


def _gpus(changes: Sequence["Change"]) -> Iterator[_Line]:
    for alike in _grouped(changes, lambda one: repr((one.old, one.new))).values():
        yield alike[0].breaking, _transition(", ".join(one.name for one in alike), alike[0])


def _kernels(changes: Sequence["Change"]) -> Iterator[_Line]:
    """Where there are many, the instances of a template share a line."""
    many = len(changes) > _SHOWN

    def subject(change: "Change") -> tuple[str, str]:
        event = "added" if change.old is None else "removed" if change.new is None else "changed"
        return event, _bare(change.name).partition("<")[0] if many else change.name

    groups = _grouped(changes, subject)
    for (event, name), alike in sorted(groups.items(), key=lambda group: -len(group[1])):
        which = f"{name}, {len(alike):,} instances" if len(alike) > 1 else _short(alike[0].name)
        images = dict.fromkeys(image for one in alike if one.old for image in one.new or ())
        yield False, f"{event} {which}" + f" ({', '.join(images)})" * bool(images)


def _resources(changes: Sequence["Change"]) -> Iterator[_Line]:
    """Each kernel is shown by the image in which it grew most, and the worst come first."""

    def growth(change: "Change", image: str) -> list[int]:
        old, new = change.old[image], change.new[image]
        return [new[what] - old[what] if what in old and what in new else 0 for what in _COSTS]

    worst = [max((growth(one, image), image) for image in one.new) for one in changes]
    for (grown, image), change in sorted(
        zip(worst, changes, strict=True), key=itemgetter(0), reverse=True
    ):
        old, new = change.old[image], change.new[image]
        steps = [f"{what} {old[what]} -> {new[what]}" for what in compress(_COSTS, grown)]
        others = f" and {len(change.new) - 1} more" * (len(change.new) > 1)
        yield False, f"{_short(change.name)}: {', '.join(steps)} ({image}{others})"


_LAYOUTS = {"export": _exports, "arch": _gpus, "kernel": _kernels, "resources": _resources}


def _transition(name: str, change: "Change") -> str:
    if change.old is None:
        return f"added {_clipped(name)}: {_value(change.new)}"
    if change.new is None:
        return f"removed {_clipped(name)}: {_value(change.old)}"
    return f"{_clipped(name)}: {_value(change.old)} -> {_value(change.new)}"


def _value(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name}={each}" for name, each in value.items()]
    return _clipped(" ".join(value)) if isinstance(value, list) else _DIGEST.sub(r"\1", str(value))


def _bare(kernel: str) -> str:
    return _RETURN_TYPE.sub("", kernel).replace(_ANONYMOUS, "")


def _short(kernel: str) -> str:
    """A long name loses its parameters first: instances differ in their template arguments."""
    name = _bare(kernel)
    if len(name) > _NAME_WIDTH // 2 and ">(" in name:
        name = name[: name.index(">(") + 1]
    return _clipped(name)


def _clipped(text: str) -> str:
    half = _NAME_WIDTH // 2
    return text if len(text) <= _NAME_WIDTH else f"{text[:half]}...{text[-half:]}"
