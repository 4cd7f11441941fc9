"""The errors of declared calls. A wrong argument is a plain TypeError or ValueError."""

from collections.abc import Collection


class BadDeclaration(ValueError):
    """Where the fault is an unknown word, `known` has those that could stand in its place."""

    def __init__(self, reason: str, word: str = "", known: Collection[str] = ()) -> None:
        super().__init__(reason)
        self.word, self.known = word, known


def wrong_argument(
    kind: type[Exception], export: str, argument: str, expected: str, actual: str
) -> Exception:
    """A condition on plain numbers has no argument: its text names them."""
    return kind(": ".join(filter(None, (export, argument, f"expected {expected}, got {actual}"))))


class CallFailed(RuntimeError):
    """An export returned a status, recorded an error, or threw."""

    def __init__(self, export: str, reason: str, status: int | None = None) -> None:
        super().__init__(export, reason, status)
        self.export, self.reason, self.status = export, reason, status

    def __str__(self) -> str:
        # By custom, a unit's own message starts with the export.
        return f"{self.export}: {self.reason.removeprefix(f'{self.export}: ')}"
