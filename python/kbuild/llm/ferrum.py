"""The built-in recipe, which is named after the engine whose C interface it has."""

from pathlib import Path

from kbuild.locations import SHARE, StrPath
from kbuild.recipe.model import Recipe
from kbuild.recipe.pyproject import RECIPE, is_project
from kbuild.recipe.reader import load_recipe, load_shipped_recipe

BUILT_IN = "ferrum"
BUILT_IN_RECIPE = SHARE / "manifests" / "ferrum.toml"


def find_recipe(recipe: StrPath = BUILT_IN) -> Recipe:
    """What a user means by `--recipe`: a file, or the built-in recipe by its name."""
    return load_recipe(recipe, {BUILT_IN: BUILT_IN_RECIPE})


def default_recipe() -> str:
    """The current folder's, if that is a kernel project."""
    return RECIPE if is_project(Path()) else BUILT_IN


def built_in_requirements() -> Recipe:
    """What a unit with a built-in operator is held to, in whichever bundle it lies."""
    return load_shipped_recipe(BUILT_IN_RECIPE)
