"""What `diff` answers. The fields are those of its JSON."""

from typing import Any, Literal

import msgspec

from kbuild.errors import BreakingChange, KbuildError, UnreadableInput

Kind = Literal["export", "signature", "arch", "needs", "input", "kernel", "resources"]


class Change(msgspec.Struct, frozen=True):
    """`old` is None for what was added, and `new` for what was removed."""

    kind: Kind
    name: str
    old: Any
    new: Any
    breaking: bool = False
    library: str | None = None  # None for what is of a bundle or a wheel as a whole


class NotCompared(msgspec.Struct, frozen=True):
    side: Literal["old", "new"]
    path: str
    reason: str
    damaged: bool = False  # else it is of a kind that kbuild does not read

    @property
    def error(self) -> UnreadableInput:
        return UnreadableInput(f"{self.path} in {self.side.upper()}", self.reason)


class Difference(msgspec.Struct, frozen=True):
    changes: tuple[Change, ...]
    unread: tuple[NotCompared, ...]

    @property
    def same(self) -> bool:
        return not self.changes and not self.unread

    @property
    def breaking(self) -> tuple[Change, ...]:
        return tuple(change for change in self.changes if change.breaking)

    def errors(self, *, breaking: bool) -> list[KbuildError]:
        """Damage always is one. As a gate, so is a breaking change, and what could hide one."""
        errors: list[KbuildError] = [one.error for one in self.unread if breaking or one.damaged]
        if breaking and (broken := self.breaking):
            errors.insert(0, BreakingChange(len(broken), _in_words(broken[0])))
        return errors

    def to_dict(self) -> dict[str, Any]:
        return {"same": self.same, **msgspec.to_builtins(self)}


def _in_words(change: Change) -> str:
    subject = {"arch": "the GPU", "needs": "the need of"}.get(change.kind, f"the {change.kind}")
    event = "is new" if change.old is None else "is gone" if change.new is None else "changed"
    where = f" in {change.library}" if change.library else ""
    return f"{subject} {change.name} {event}{where}"
