"""The kernels on offer: a bundle's variants, or all that a recipe can build."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from kbuild.llm.admission.unstated import unstated_traits
from kbuild.llm.formats import Tiles
from kbuild.recipe.model import Recipe, Trait

if TYPE_CHECKING:
    from kbuild.resolver.verified import VerifiedBundle

_FEATURES = ("window", "softcap", "sinks", "alibi")
_TILE = re.compile(r"([1-9][0-9]{0,5})x([1-9][0-9]{0,5})")


class Offer(Struct, frozen=True):
    """One variant of one unit."""

    unit: str
    variant: str
    traits: Mapping[str, Trait]
    exports: tuple[str, ...]  # any of which runs it
    tiles: Tiles

    @property
    def features(self) -> frozenset[str]:
        """What its attention can compute beyond a softmax over the whole context."""
        return frozenset(name for name in _FEATURES if self.traits.get(name) == 1)

    def has(self, **traits: Trait) -> bool:
        return traits.items() <= self.traits.items()


class Capabilities(Struct, frozen=True, kw_only=True):
    kernels: tuple[Offer, ...]  # in order of preference
    exports: Mapping[str, tuple[str, ...]]  # by unit
    is_bundle: bool

    @property
    def origin(self) -> str:
        return "the bundle" if self.is_bundle else "the recipe"

    def matching(self, **traits: Trait) -> list[Offer]:
        """Those with these traits that some export runs."""
        return [kernel for kernel in self.kernels if kernel.exports and kernel.has(**traits)]

    def unit_exporting(self, export: str) -> str | None:
        return next((unit for unit, names in self.exports.items() if export in names), None)


def from_recipe(recipe: Recipe) -> Capabilities:
    """Units and variants that are built only on request count too."""
    units = recipe.units.items()
    return Capabilities(
        kernels=_by_preference(
            _offer(name, variant.name, variant.traits, unit.exports)
            for name, unit in units
            for variant in unit.variants
        ),
        exports={name: unit.exports for name, unit in units},
        is_bundle=False,
    )


def from_bundle(verified: "VerifiedBundle") -> Capabilities:
    return Capabilities(
        kernels=_by_preference(
            _offer(unit.name, variant.name, variant.traits, unit.manifest.exports)
            for unit in verified
            for variant in unit.manifest.variants
        ),
        exports={unit.name: tuple(unit.manifest.exports) for unit in verified},
        is_bundle=True,
    )


def _offer(
    unit: str, variant: str, stated: Mapping[str, Trait], exported: Collection[str]
) -> Offer:
    """An export that the unit lacks runs nothing, and neither do tiles that cannot be read."""
    traits = {**unstated_traits(unit, stated, exported), **stated}
    exports = tuple(name for name in str(traits.pop("exports")).split() if name in exported)
    tiles = [_TILE.fullmatch(word) for word in str(traits.pop("tiles", "")).split()]
    steps = tuple((int(tile[1]), int(tile[2])) for tile in tiles if tile)
    return Offer(unit, variant, traits, exports, steps if all(tiles) else ())


def _by_preference(kernels: Iterable[Offer]) -> tuple[Offer, ...]:
    return tuple(sorted(kernels, key=lambda kernel: not kernel.has(preferred=1)))
