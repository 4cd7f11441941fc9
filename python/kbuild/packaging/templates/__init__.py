"""The text of the files that kbuild writes: a new project's, and a wheel's generated modules."""

import re
from collections.abc import Mapping
from pathlib import Path

_FOLDER = Path(__file__).parent


def filled(name: str, values: Mapping[str, str]) -> bytes:
    """The template NAME.in, with each @KEY@ replaced."""
    text = (_FOLDER / f"{name}.in").read_text("utf-8")
    return re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], text).encode()


def new_project(values: Mapping[str, str]) -> dict[str, bytes]:
    """By their paths in it. A template's own name has `dot-` for a leading dot."""
    top = _FOLDER / "project"
    names = (file.relative_to(top).with_suffix("").as_posix() for file in sorted(top.rglob("*.in")))
    return {
        name.replace("dot-", ".").replace("PACKAGE", values["PACKAGE"]): filled(
            f"project/{name}", values
        )
        for name in names
    }
