"""From a recipe and a selection to a plan. Reads the recipe's own sources, and nothing else."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from kbuild.builder.compile.flags import LANGUAGES, MODULES
from kbuild.builder.compile.plan import Plan, PlannedUnit, WorkItem
from kbuild.builder.compile.selection import Selection
from kbuild.builder.digest import digest_of
from kbuild.builder.sources.includes import reached_from, without_comments
from kbuild.builder.tree import SourceTree, read_source, split_pinned
from kbuild.errors import InvalidRecipe
from kbuild.recipe.architectures import source_targets, within_limits
from kbuild.recipe.model import Recipe, Source, Unit, Variant
from kbuild.targets.arch import Target

_KERNELS = {
    ".cu": re.compile(rb"\b__global__\b[^;{]*?\b(?!__)(\w+)\s*\([^;{]*\{"),
    ".ptx": re.compile(rb"\.entry\s+([\w$]+)"),
}
_FOR_THE_HOST = (".c", ".cc", ".cpp", ".cxx")
_SUFFIXES = (*LANGUAGES, *MODULES)


def make_plan(
    recipe: Recipe, selection: Selection, targets: Sequence[Target], labels: object = ()
) -> Plan:
    """`labels` are inputs that shaped the selection, such as models' data types."""
    tree = SourceTree(recipe.path.parent)
    for place, path in _absent_paths(recipe, selection, tree):
        raise InvalidRecipe(str(recipe.path), place, f"nothing matches {path}")
    planned = [_planned(recipe, name, chosen, targets, tree) for name, chosen in selection.items()]
    definitions = [recipe.bundle, recipe.pins, recipe.derived, *map(recipe.units.get, selection)]
    sources = [_local_sources(recipe.units[unit.name], unit, tree) for unit in planned]
    return Plan(
        name=recipe.bundle.name,
        version=recipe.bundle.version,
        fingerprint=digest_of(definitions, planned, targets, sources, labels)[:16],
        units=tuple(unit for unit in planned if unit.targets),
        left_out=tuple(unit for unit in planned if not unit.targets),
    )


def _absent_paths(
    recipe: Recipe, units: Iterable[str], tree: SourceTree
) -> Iterator[tuple[str, str]]:
    """Beside the sources. Those inside a pin are found out by the build."""
    files = {"bundle.licenses": recipe.bundle.licenses}
    for name in units:
        files[f"units.{name}.headers"] = recipe.units[name].headers
        for key in ("include_dirs", "library_dirs"):
            for path in getattr(recipe.units[name], key):
                if not (path.startswith("@") or tree.folder(path).is_dir()):
                    yield f"units.{name}.{key}", path
    for place, paths in files.items():
        yield from ((place, path) for path in paths if path[0] != "@" and not tree.matches(path))


def _planned(
    recipe: Recipe,
    name: str,
    variants: Sequence[Variant],
    asked: Sequence[Target],
    tree: SourceTree,
) -> PlannedUnit:
    targets, uncovered = within_limits(recipe, name, asked)
    # A file that two entries name has the last one's settings: a glob, then the exception to it.
    sources = {
        file: source
        for source in recipe.units[name].source_records
        for file in _files(recipe, name, source.path, tree)
    }
    compiles: list[tuple[str, Source, str | None]] = [(*pair, None) for pair in sources.items()]
    for variant in variants:
        source = Source(path=variant.source, kernels=variant.kernels)
        compiles += [
            (file, source, variant.name) for file in _files(recipe, name, source.path, tree)
        ]

    items, labels = [], Counter[str]()
    for file, source, variant_name in compiles:
        plain = re.sub(r"[^\w.-]", "_", PurePosixPath(file).name, flags=re.ASCII)[-100:]
        labels[label := variant_name or plain] += 1
        counted = source.kernels is not None or file.endswith(_FOR_THE_HOST)
        items.append(
            WorkItem(
                id=f"{name}.{label}" + (f"+{labels[label]}" if labels[label] > 1 else ""),
                unit=name,
                source=file,
                variant=variant_name,
                entries=tuple(Counter(source.kernels).elements() if counted else _seen(file, tree)),
                estimated=not counted,
                targets=source_targets(recipe, name, source, targets),
                flags=source.flags,
                defines=source.defines,
            )
        )
    left_out = [item for item in items if targets and not item.targets]
    kept = tuple(item for item in items if item not in left_out)
    return PlannedUnit(name, targets, uncovered, kept, tuple(item.source for item in left_out))


def _files(recipe: Recipe, unit: str, pattern: str, tree: SourceTree) -> list[str]:
    """As a recipe would write them. A pinned one is not looked for: a plan downloads nothing."""
    if pattern.startswith("@"):
        files = ["@{}/{}".format(*split_pinned(pattern))]
    elif pattern.startswith("/"):
        files = list(map(str, tree.matches(pattern)))
    else:
        names = (os.path.relpath(file, tree.recipe_folder) for file in tree.matches(pattern))
        files = [f"./{name}" if name.startswith("@") else name for name in names]
    if not files:
        raise InvalidRecipe(str(recipe.path), f"units.{unit}", f"no file matches {pattern}")
    for file in files:
        if PurePosixPath(file).suffix not in _SUFFIXES:
            reason = f"{file} is no source: their names end in {', '.join(_SUFFIXES)}"
            raise InvalidRecipe(str(recipe.path), f"units.{unit}", reason)
        if recipe.units[unit].device == "cpu" and not file.endswith(_FOR_THE_HOST):
            reason = f'{file} is GPU code, but the unit says device = "cpu"'
            raise InvalidRecipe(str(recipe.path), f"units.{unit}", reason)
    return files


def _seen(file: str, tree: SourceTree) -> list[str]:
    """The kernels that are written in the file itself."""
    if not (kernel := _KERNELS.get(PurePosixPath(file).suffix)):
        return []
    text = without_comments(read_source(tree.locate(file)) or b"")
    return [name.decode() for name in kernel.findall(text)]


def _local_sources(unit: Unit, planned: PlannedUnit, tree: SourceTree) -> list[bytes]:
    files = [tree.locate(item.source) for item in planned.work_items]
    files += (file for pattern in unit.headers for file in tree.matches(pattern))
    reached = reached_from(files, [tree.folder(each) for each in unit.include_dirs])
    return sorted(each.text for each in reached.values())
