"""Which units and variants of a recipe a build takes."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from kbuild.errors import InvalidUsage
from kbuild.recipe.model import Recipe, Variant
from kbuild.spelling import suggestion

Selection = dict[str, tuple[Variant, ...]]  # by unit, in the recipe's order
Needs = Mapping[str, Sequence[str]]  # the variants' names, by unit

DEFAULT = "default"


def select(
    recipe: Recipe, units: Sequence[str], patterns: Sequence[str], needs: Sequence[Needs]
) -> Selection:
    """Variant patterns and models' needs add up; with neither, the default variants are taken.

    Named units are always built, and patterns look no further than them.
    """
    for name in units:
        if name not in recipe.units:
            raise InvalidUsage(f"there is no unit {name}; {suggestion(name, recipe.units)}")
    wanted: dict[str, set[str]] = {name: set() for name in units}
    by_patterns = [_matching(recipe, units, pattern) for pattern in patterns]
    for choice in [*by_patterns, *needs] or [_matching(recipe, units, DEFAULT)]:
        for unit, variants in choice.items():
            wanted.setdefault(unit, set()).update(variants)
    return {
        name: tuple(variant for variant in unit.variants if variant.name in wanted[name])
        for name, unit in recipe.units.items()
        if name in wanted
    }


def _matching(recipe: Recipe, units: Sequence[str], pattern: str) -> Needs:
    if pattern == DEFAULT:
        return {
            name: [variant.name for variant in recipe.units[name].variants if variant.default]
            for name in units or recipe.default_units
        }
    unit_pattern, _, variant_pattern = pattern.rpartition(":")
    found: dict[str, list[str]] = {}
    known = []
    for name in units or recipe.units:
        for variant in recipe.units[name].variants:
            known.append(f"{name}:{variant.name}" if unit_pattern else variant.name)
            if fnmatchcase(name, unit_pattern or "*") and fnmatchcase(
                variant.name, variant_pattern
            ):
                found.setdefault(name, []).append(variant.name)
    if not found:
        raise InvalidUsage(
            f"no variant matches {pattern}; {suggestion(pattern, dict.fromkeys(known))}"
        )
    return found
