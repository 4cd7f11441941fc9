"""A plan as a compile_commands.json. It is for clangd, so its commands are clang's."""

from collections.abc import Iterator
from pathlib import Path

from kbuild.builder.cache import Cache
from kbuild.builder.compile import flags, generated
from kbuild.builder.compile.plan import Plan, WorkItem
from kbuild.builder.digest import digest_of
from kbuild.builder.sources.pins import expected_tree
from kbuild.builder.tree import ENGINE_INCLUDE_DIRS, SourceTree
from kbuild.calls.header import header, header_name
from kbuild.recipe.model import Recipe, Unit


def compile_commands(
    recipe: Recipe, plan: Plan, cache: Cache, toolkit: Path
) -> Iterator[dict[str, object]]:
    """Pins and the toolkit are named where a build puts them, even before one has."""
    tree = expected_tree(recipe, cache)
    for planned in plan.units:
        unit = recipe.units[planned.name]
        prototypes = _prototype_options(planned.name, unit, cache)
        for item in planned.work_items:
            for file in tree.matches(item.source) or [tree.locate(item.source)]:
                if language := flags.LANGUAGES.get(file.suffix):
                    options = [*_options(unit, item, language, tree, toolkit), *prototypes]
                    yield {
                        "directory": str(tree.recipe_folder),
                        "file": str(file),
                        "arguments": ["clang++", *options, "-c", str(file)],
                    }


def _prototype_options(name: str, unit: Unit, cache: Cache) -> list[str]:
    if not unit.calls:
        return []
    files = {header_name(name): header(name, unit.declarations).encode()}
    with cache.holding(key := digest_of("prototypes", files), lambda: files):
        return [f"-I{cache.folder_of(key)}", "-include", header_name(name)]


def _options(
    unit: Unit, item: WorkItem, language: str, tree: SourceTree, toolkit: Path
) -> Iterator[str]:
    yield from flags.host_flags(language, (*unit.flags, *item.flags))
    if language == "CUDA":
        # An editor shows one architecture's branches.
        yield from ("-x", "cuda", f"--cuda-gpu-arch={item.targets[0].arch}")
        yield from (f"--cuda-path={toolkit}", "-Wno-unknown-cuda-version")
    macros = generated.macros(unit.defines | item.defines, unit.variant(item.variant))
    yield from (f"-D{name}={value}" for name, value in macros.items())
    for folder in (*map(tree.folder, unit.include_dirs), *ENGINE_INCLUDE_DIRS):
        yield f"-I{folder}"
    include = next(toolkit.glob("targets/*/include"), toolkit / "include")
    yield from (f"-isystem{include}", f"-isystem{include}/cccl")
