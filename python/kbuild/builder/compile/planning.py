"""From a recipe and a selection to a plan. Reads the recipe's own sources, and nothing else."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath

from kbuild.builder.compile.flags import LANGUAGES
from kbuild.builder.compile.plan import Plan, PlannedUnit, WorkItem
from kbuild.builder.compile.selection import Selection
from kbuild.builder.digest import digest_of
from kbuild.builder.sources.includes import reached_from, without_comments
from kbuild.builder.tree import RELATIVE, SourcePath, SourceTree
from kbuild.errors import InvalidRecipe
from kbuild.recipe.architectures import within_limits
from kbuild.recipe.model import KernelCounts, Recipe, Unit, Variant
from kbuild.targets.arch import Target

_KERNEL = re.compile(rb"\b__global__\b[^;{]*?\b(?!__)(\w+)\s*\([^;{]*\{")


def make_plan(
    recipe: Recipe, selection: Selection, targets: Sequence[Target], labels: object = ()
) -> Plan:
    """`labels` are inputs that shaped the selection, such as models' data types."""
    tree = SourceTree(recipe.path.parent, {})
    for place, path in _absent_paths(recipe, selection, tree):
        raise InvalidRecipe(str(recipe.path), place, f"nothing matches {path}")
    planned = [
        PlannedUnit(
            name,
            *within_limits(recipe, name, targets),
            tuple(_work_items(recipe, name, variants, tree)),
        )
        for name, variants in selection.items()
    ]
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
        for path in recipe.units[name].include_dirs:
            if not (path.startswith("@") or tree.is_folder(tree.locate(path))):
                yield f"units.{name}.include_dirs", path
    for place, paths in files.items():
        yield from ((place, path) for path in paths if path[0] != "@" and not tree.matches(path))


def _work_items(
    recipe: Recipe, name: str, variants: Sequence[Variant], tree: SourceTree
) -> Iterator[WorkItem]:
    def files_of(pattern: str) -> list[SourcePath]:
        # A pinned file is not there to look for yet: a plan downloads nothing.
        files = [tree.locate(pattern)] if pattern.startswith("@") else tree.matches(pattern)
        if not files:
            raise InvalidRecipe(str(recipe.path), f"units.{name}", f"no file matches {pattern}")
        for file in files:
            if PurePosixPath(file.path).suffix not in LANGUAGES:
                reason = f"{file} is no source: their names end in {', '.join(LANGUAGES)}"
                raise InvalidRecipe(str(recipe.path), f"units.{name}", reason)
        return files

    def item(
        label: str, file: SourcePath, kernels: KernelCounts | None, variant: str | None
    ) -> WorkItem:
        labels[label] += 1
        unique = label if labels[label] == 1 else f"{label}+{labels[label]}"
        entries = (
            _written_kernels(tree.read(file)) if kernels is None else Counter(kernels).elements()
        )
        return WorkItem(
            f"{name}.{unique}", name, _as_written(recipe, file), variant, tuple(entries)
        )

    labels: Counter[str] = Counter()
    sources = recipe.units[name].source_records
    for file, kernels in {f: each.kernels for each in sources for f in files_of(each.path)}.items():
        label = re.sub(r"[^\w.-]", "_", PurePosixPath(file.path).name, flags=re.ASCII)
        yield item(label[-100:], file, kernels, None)
    for variant in variants:
        for file in files_of(variant.source):
            yield item(variant.name, file, variant.kernels, variant.name)


def _written_kernels(source: bytes | None) -> list[str]:
    return [name.decode() for name in _KERNEL.findall(without_comments(source or b""))]


def _as_written(recipe: Recipe, file: SourcePath) -> str:
    if file.root != RELATIVE:
        return str(file)
    relative = os.path.relpath(file.path, recipe.path.parent)
    return f"./{relative}" if relative.startswith("@") else relative


def _local_sources(unit: Unit, planned: PlannedUnit, tree: SourceTree) -> list[bytes]:
    files = [tree.locate(item.source) for item in planned.work_items]
    files += (file for pattern in unit.headers for file in tree.matches(pattern))
    reached = reached_from(files, [tree.folder(each) for each in unit.include_dirs], tree)
    return sorted(each.text for each in reached.values())
