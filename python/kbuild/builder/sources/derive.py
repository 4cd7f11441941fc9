"""Derived files: pinned files with the recipe's edits applied."""

from collections.abc import Mapping

from kbuild.builder.tree import split_pinned
from kbuild.errors import InvalidRecipe
from kbuild.recipe.model import Edit, Recipe


def with_derived_files(recipe: Recipe, pin: str, pinned: Mapping[str, bytes]) -> dict[str, bytes]:
    """Each derived file starts from the unedited source."""
    files = dict(pinned)
    for index, derived in enumerate(recipe.derived):
        owner, source = split_pinned(derived.source)
        if owner != pin:
            continue
        if (text := pinned.get(source)) is None:
            reason = f"the pin has no {derived.source}, or does not keep it"
            raise InvalidRecipe(str(recipe.path), f"derived[{index}]", reason)
        for number, edit in enumerate(derived.edits):
            if (count := text.count(edit.find.encode())) != edit.count:
                reason = f"{edit.find!r} occurs {count} times in {derived.source}, not {edit.count}"
                raise InvalidRecipe(str(recipe.path), f"derived[{index}].edits[{number}]", reason)
            text = _apply(edit, text)
        files[split_pinned(derived.path or derived.source)[1]] = text
    return files


def _apply(edit: Edit, text: bytes) -> bytes:
    anchor, replacement = edit.find.encode(), edit.replace.encode()
    if edit.only is None and not edit.cut:
        return text.replace(anchor, replacement)
    *before, after = text.split(anchor, edit.only or 1)
    return anchor.join(before) + replacement + (b"" if edit.cut else after)
