"""From the name of a distribution to that of its files and its package."""

import keyword
import re
import sys

NAME_RULE = (
    "one of letters, digits and - _ . that starts with a letter, "
    "and that neither Python nor kbuild uses"
)


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def package_name(name: str) -> str | None:
    """None for a name that breaks NAME_RULE."""
    spelt_well = re.fullmatch(r"[A-Za-z]([A-Za-z0-9._-]{0,98}[A-Za-z0-9])?", name)
    taken = normalised(name) in {"kbuild", *keyword.kwlist, *sys.stdlib_module_names}
    return normalised(name) if spelt_well and not taken else None
