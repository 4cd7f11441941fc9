"""A unit's limits on the architectures that it is built for."""

from collections.abc import Iterable

from kbuild.errors import InvalidRecipe, InvalidTarget
from kbuild.recipe.model import Recipe, Source
from kbuild.spelling import several
from kbuild.targets.arch import Arch, Target
from kbuild.targets.arch_list import parse_arch_list, restrict


def within_limits(
    recipe: Recipe, name: str, targets: Iterable[Target]
) -> tuple[tuple[Target, ...], tuple[Target, ...]]:
    """What the unit is built for when these are asked for, and what then stays uncovered."""
    return restrict(targets, *_limits(recipe, name))


def source_targets(
    recipe: Recipe, unit: str, source: Source, targets: tuple[Target, ...]
) -> tuple[Target, ...]:
    """What one source is built for, in a unit that is built for these."""
    if source.archs is None:
        return targets
    try:
        return restrict(targets, parse_arch_list(" ".join(several(source.archs))), None)[0]
    except InvalidTarget as error:
        raise InvalidRecipe(str(recipe.path), f"units.{unit}.sources", str(error)) from error


def why_unbuildable(recipe: Recipe, name: str, gpu: Arch) -> str | None:
    """So that no rebuild is offered that the recipe would refuse."""
    allowed, minimum = _limits(recipe, name)
    built, _ = restrict([Target(gpu)], allowed, minimum)
    if built:
        return None
    if minimum and gpu < minimum:
        return f"it needs {minimum} or later"
    return f"it is limited to {recipe.units[name].arch_list}"


def _limits(recipe: Recipe, name: str) -> tuple[tuple[Target, ...] | None, Arch | None]:
    unit = recipe.units[name]
    try:
        allowed = None if unit.arch_list is None else parse_arch_list(unit.arch_list)
        minimum = None if unit.min_arch is None else parse_arch_list(unit.min_arch)[0].arch
    except InvalidTarget as error:
        raise InvalidRecipe(str(recipe.path), f"units.{name}", str(error)) from error
    return allowed, minimum
