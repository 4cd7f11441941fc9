"""The built-in recipe's capabilities, and those of bundles made from parts of it."""

from functools import cache

from msgspec.structs import replace

from kbuild.llm.admission.capabilities import from_recipe
from kbuild.llm.ferrum import find_recipe

recipe = cache(find_recipe)


@cache
def buildable():
    return from_recipe(recipe())


@cache
def default_bundle(*units):
    """The default variants of these units, or of the default units."""
    return bundle_of(
        {
            name: [variant.name for variant in recipe().units[name].variants if variant.default]
            for name in units or recipe().default_units
        }
    )


def without(unit):
    """The default bundle as it was before it had this unit."""
    return default_bundle(*(name for name in recipe().default_units if name != unit))


def bundle_of(variants):
    whole = buildable()
    return replace(
        whole,
        kernels=tuple(k for k in whole.kernels if k.variant in variants.get(k.unit, ())),
        exports={unit: whole.exports[unit] for unit in variants},
        is_bundle=True,
    )
