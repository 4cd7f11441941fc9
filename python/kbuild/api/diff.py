"""`kbuild.diff`: what changed between two bundles, wheels or libraries."""

from pathlib import Path

from kbuild.bundle.places import read_steadily
from kbuild.inspection.changes.compare import compare
from kbuild.inspection.changes.report import Difference
from kbuild.inspection.changes.sides import Side, read_side
from kbuild.locations import StrPath


def diff(old: StrPath, new: StrPath, *, breaking: bool = False) -> Difference:
    """Compare the libraries of the two, without loading any. No signature is checked.

    What cannot be read beside something that can is part of the result. With `breaking` it is an
    error, and so is a change after which NEW cannot take the place of OLD.
    """
    difference = compare(_read(Path(old).absolute()), _read(Path(new).absolute()))
    if breaking and (errors := difference.errors(breaking=True)):
        errors[0].others = tuple(errors[1:])
        raise errors[0]
    return difference


def _read(path: Path) -> Side:
    return read_steadily(path, lambda: read_side(path))
