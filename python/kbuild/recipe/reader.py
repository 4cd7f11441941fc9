"""From a TOML file to a checked recipe."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from kbuild.errors import InvalidRecipe, UnreadableInput
from kbuild.locations import StrPath
from kbuild.recipe import model
from kbuild.recipe.model import Fault, Recipe
from kbuild.spelling import suggestion

MAX_BYTES = 4 * 2**20

_TABLE_KINDS: dict[str, type[model.Record]] = {
    "bundle": model.BundleInfo,
    "pins": model.Pin,
    "derived": model.Derived,
    "edits": model.Edit,
    "units": model.Unit,
    "sources": model.Source,
    "calls": model.Call,
    "variants": model.VariantMatrix,
}


def load_recipe(recipe: StrPath, named: Mapping[str, Path] = {}) -> Recipe:
    """Read a recipe file, or one of those that are `named`."""
    from kbuild.recipe.checks import faults_of  # which `kbuild verify` seldom needs

    path = named[recipe] if isinstance(recipe, str) and recipe in named else Path(recipe)
    document = _read_toml(path, named)
    _refuse_first(path, _format_faults(document))
    try:
        written = msgspec.convert(document, model.RecipeFile)
    except msgspec.ValidationError:
        _refuse_first(path, _shape_faults(document, model.RecipeFile, ""))
        raise
    _refuse_first(path, faults_of(written))
    return Recipe(**msgspec.structs.asdict(written), path=path.resolve())


def load_shipped_recipe(path: Path) -> Recipe:
    """Quicker, for a recipe that comes with kbuild: the tests have checked it."""
    return msgspec.convert(_read_toml(path) | {"path": path}, Recipe)


def _read_toml(path: Path, names: Iterable[str] = ()) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UnreadableInput(str(path), f"a recipe may have at most {MAX_BYTES} bytes")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        way_out = ", or the name ".join(["a recipe is a TOML file", *names])
        raise UnreadableInput(str(path), f"{error.strerror}; {way_out}") from error
    except UnicodeDecodeError as error:
        raise UnreadableInput(str(path), f"it is not UTF-8 ({error}); save it as UTF-8") from error
    except ValueError as error:
        raise UnreadableInput(str(path), f"it is not valid TOML: {error}") from error
    except RecursionError as error:
        raise UnreadableInput(str(path), "it is nested too deeply") from error


def _refuse_first(path: Path, faults: Iterator[Fault]) -> None:
    for place, reason in faults:
        raise InvalidRecipe(str(path), place.lstrip(".") or "the top level", reason)


def _format_faults(document: dict[str, Any]) -> Iterator[Fault]:
    version = document.get("format", model.FORMAT)
    if not isinstance(version, int):
        yield "format", f"it must be a number, such as {model.FORMAT}, not {version!r}"
    elif version != model.FORMAT:
        yield (
            "format",
            (
                f"this kbuild reads recipe format {model.FORMAT}, not {version!r}; "
                "a newer format needs a newer kbuild"
            ),
        )


def _shape_faults(table: dict[str, Any], kind: type[model.Record], place: str) -> Iterator[Fault]:
    """Check the innermost tables first: msgspec's own paths leave out the names of units."""
    keys = kind.__struct_encode_fields__
    for key, value in table.items():
        if key not in keys:
            yield f"{place}.{key}", f"unknown key; {suggestion(key, keys)}"
        elif key in _TABLE_KINDS:
            for suffix, inner in _inner_values(key, value):
                if isinstance(inner, dict):
                    yield from _shape_faults(inner, _TABLE_KINDS[key], f"{place}.{key}{suffix}")
    try:
        msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        reason, _, inner_place = str(error).partition(" - at `$")
        yield place + inner_place.rstrip("`"), reason


def _inner_values(key: str, value: object) -> list[tuple[str, object]]:
    if isinstance(value, list):
        return [(f"[{index}]", inner) for index, inner in enumerate(value)]
    if isinstance(value, dict) and key in ("pins", "units", "calls"):
        return [(f".{name}", inner) for name, inner in value.items()]
    return [("", value)]
