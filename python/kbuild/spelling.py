"""Names as users type them: one or several, in lists, and now and then misspelt."""

from collections.abc import Collection, Iterable

Names = str | Iterable[str]


def several(given: Names) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def split_names(given: Names) -> tuple[str, ...]:
    """Each item may itself be a list, with commas, semicolons or spaces. A name counts once."""
    text = " ".join(several(given)).translate(str.maketrans(",;\"'", "    "))
    return tuple(dict.fromkeys(text.split()))


def suggestion(typed: str, known: Collection[str]) -> str:
    from difflib import get_close_matches  # only a mistake pays for it

    close = get_close_matches(typed.lower(), known, n=1)
    return (
        f"did you mean {close[0]}?" if close else f"the choices are: {', '.join(known) or 'none'}"
    )
