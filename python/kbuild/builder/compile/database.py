"""A plan as a compile_commands.json. It is for clangd, so its commands are clang's."""

from collections.abc import Iterator
from pathlib import Path

from kbuild.builder.compile import flags, generated
from kbuild.builder.compile.plan import Plan, WorkItem
from kbuild.builder.tree import ENGINE_INCLUDE_DIRS, SourceTree
from kbuild.recipe.model import Recipe, Unit


def compile_commands(
    recipe: Recipe, plan: Plan, tree: SourceTree, toolkit: Path
) -> Iterator[dict[str, object]]:
    """Pins and the toolkit are named where a build puts them, even before one has."""
    for item in plan.work_items:
        for file in tree.matches(item.source) or [tree.locate(item.source)]:
            if language := flags.LANGUAGES.get(file.suffix):
                options = _options(recipe.units[item.unit], item, language, tree, toolkit)
                arguments = ["clang++", *options, "-c", str(file)]
                yield {
                    "directory": str(tree.recipe_folder),
                    "file": str(file),
                    "arguments": arguments,
                }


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
