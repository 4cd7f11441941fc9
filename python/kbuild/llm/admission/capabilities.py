"""The kernels on offer: a bundle's variants, or all that a recipe can build."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

from kbuild.llm.formats import MARLIN_TILES, Tiles
from kbuild.recipe.model import Recipe, Trait

if TYPE_CHECKING:
    from kbuild.resolver.verified import VerifiedBundle

_PREFERRED = "vllm_"
_TILE = re.compile(r"([1-9][0-9]{0,5})x([1-9][0-9]{0,5})")


class Offer(Struct, frozen=True):
    """One variant of one unit."""

    unit: str
    variant: str
    traits: Mapping[str, Trait]
    exports: tuple[str, ...]  # any of which runs it
    tiles: Tiles


class Capabilities(Struct, frozen=True, kw_only=True):
    kernels: tuple[Offer, ...]  # in order of preference
    exports: Mapping[str, tuple[str, ...]]  # by unit
    is_bundle: bool

    @property
    def origin(self) -> str:
        return "the bundle" if self.is_bundle else "the recipe"

    def matching(self, **traits: Trait) -> list[Offer]:
        """Those with these traits that some export runs."""
        callable_ones = (kernel for kernel in self.kernels if kernel.exports)
        return [kernel for kernel in callable_ones if traits.items() <= kernel.traits.items()]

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
    traits = {**_first_release_traits(stated), **stated}
    exports = tuple(name for name in str(traits.pop("exports")).split() if name in exported)
    tiles = [_TILE.fullmatch(word) for word in str(traits.pop("tiles", "")).split()]
    steps = tuple((int(tile[1]), int(tile[2])) for tile in tiles if tile)
    return Offer(unit, variant, traits, exports, steps if all(tiles) else ())


def _first_release_traits(stated: Mapping[str, Trait]) -> dict[str, Trait]:
    """What went without saying in kbuild 0.1, whose variants name neither exports nor tiles."""
    activation, weight = stated.get("activation"), stated.get("weight")
    tiles = " ".join(f"{k}x{n}" for k, n in MARLIN_TILES)
    match stated.get("operation"):
        case "linear":
            return {"exports": "ferrum_marlin_mm marlin_cuda", "tiles": tiles}
        case "experts":
            kind = "" if weight in ("u4b8", "u4") else f"{weight}_"
            return {"exports": f"ferrum_vllm_marlin_moe_{kind}{activation}", "tiles": tiles}
        case _:
            shape = f"{activation}_h{stated.get('head_size')}_b16"
            ends = (f"v1_{shape}", f"v2_{shape}", "ext")
            return {"exports": " ".join(f"ferrum_vllm_paged_attention_{end}" for end in ends)}


def _by_preference(kernels: Iterable[Offer]) -> tuple[Offer, ...]:
    return tuple(sorted(kernels, key=lambda kernel: not kernel.unit.startswith(_PREFERRED)))
