"""What a recipe says must exist. docs/recipes.md describes each key."""

from itertools import accumulate, product
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, field
from msgspec.structs import force_setattr, replace

if TYPE_CHECKING:
    from kbuild.calls.declaration import Declaration

FORMAT = 1

Fault = tuple[str, str]  # a place in a recipe, and what is wrong there
Trait = int | str
Defines = dict[str, bool | int | float | str]
ExampleValue = bool | int | float | str
KernelCounts = dict[str, int]  # a __global__ function's name, and how many instances it has


class Record(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class BundleInfo(Record, frozen=True, kw_only=True):
    name: str
    version: str
    licenses: tuple[str, ...] = ()


class Pin(Record, frozen=True, kw_only=True):
    """An archive or a wheel, from the package index or a URL. Its files are `@<name>/<path>`."""

    sha256: str
    version: str
    package: str | None = None
    url: str | None = None
    keep: tuple[str, ...] = ()
    license: str | None = None
    license_files: tuple[str, ...] = ()


class Edit(Record, frozen=True, kw_only=True):
    """Replace an anchor that occurs exactly `count` times: everywhere, or its `only`-th match."""

    why: str
    find: str
    count: int = 1
    only: int | None = None
    replace: str = ""
    cut: bool = False  # also drop all that follows the match


class Derived(Record, frozen=True, kw_only=True):
    """A pinned file with edits; it lies at `path`, or takes the place of `source`."""

    source: str
    path: str | None = None
    edits: tuple[Edit, ...]


class Source(Record, frozen=True, kw_only=True):
    path: str  # or a glob
    kernels: KernelCounts | None = None
    flags: tuple[str, ...] = ()
    defines: Defines = {}
    archs: str | tuple[str, ...] | None = None


class Variant(Record, frozen=True, kw_only=True):
    """One compile of `source`, with each trait defined as the macro `KBUILD_<TRAIT>`."""

    name: str
    source: str
    traits: dict[str, Trait]
    kernels: KernelCounts | None
    default: bool


class VariantMatrix(Record, frozen=True, kw_only=True):
    """Variants as a recipe writes them: one for each combination of the traits' values."""

    name: str = ""
    source: str = ""
    traits: dict[str, Trait | tuple[Trait, ...]]
    kernels: KernelCounts | None = None
    default: bool = True

    def followed_by(self, table: "VariantMatrix") -> "VariantMatrix":
        """A table without a source has more variants of this one's."""
        if table.source:
            return table
        name, kernels = table.name or self.name, table.kernels or self.kernels
        return replace(table, name=name, source=self.source, kernels=kernels)

    @property
    def axes(self) -> list[tuple[Trait, ...]]:
        return [axis if isinstance(axis, tuple) else (axis,) for axis in self.traits.values()]

    def expand(self, shared: dict[str, Trait]) -> list[Variant]:
        rows = product(*self.axes)
        return [self._variant(shared | dict(zip(self.traits, row, strict=True))) for row in rows]

    def _variant(self, traits: dict[str, Trait]) -> Variant:
        name = self.name
        for trait, value in traits.items():
            name = name.replace(f"{{{trait}}}", str(value))
        return Variant(
            name=name, source=self.source, traits=traits, kernels=self.kernels, default=self.default
        )


class Call(Record, frozen=True, kw_only=True):
    """A declared export. All but its signature is for `kbuild check`, and is never shipped."""

    signature: str
    examples: tuple[dict[str, ExampleValue], ...] = ()
    inputs: str | None = None  # FILE.py:FUNCTION
    reference: str | None = None
    tolerance: float | None = None


class Unit(Record, frozen=True, kw_only=True):
    operator: str
    sources: tuple[str | Source, ...]
    exports: tuple[str, ...] = ()  # with the declared calls
    calls: dict[str, str | Call] = {}
    device: Literal["cuda", "cpu"] = "cuda"
    include_dirs: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    defines: Defines = {}
    flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    relocatable: bool = False
    archs: str | tuple[str, ...] | None = None
    min_arch: str | None = None
    abi_version: int = 1
    default: bool = True
    required: bool = True  # of a bundle, if it is a default unit
    traits: dict[str, Trait] = {}  # of all its variants
    matrices: tuple[VariantMatrix, ...] = field(default=(), name="variants")

    def __post_init__(self) -> None:
        unlisted = (name for name in self.calls if name not in self.exports)
        force_setattr(self, "exports", (*self.exports, *unlisted))
        force_setattr(self, "matrices", tuple(accumulate(self.matrices, VariantMatrix.followed_by)))

    @property
    def call_records(self) -> dict[str, Call]:
        calls = self.calls.items()
        return {name: Call(signature=c) if isinstance(c, str) else c for name, c in calls}

    @property
    def declarations(self) -> "dict[str, Declaration]":
        if not self.calls:
            return {}
        from kbuild.calls.parser import parse  # which most commands never need

        return {name: parse(call.signature) for name, call in self.call_records.items()}

    @property
    def arch_list(self) -> str | None:
        return " ".join(self.archs) if isinstance(self.archs, tuple) else self.archs

    @property
    def source_records(self) -> list[Source]:
        return [Source(path=each) if isinstance(each, str) else each for each in self.sources]

    @property
    def variants(self) -> tuple[Variant, ...]:
        return tuple(variant for matrix in self.matrices for variant in matrix.expand(self.traits))

    def variant(self, name: str | None) -> Variant | None:
        return next((each for each in self.variants if each.name == name), None) if name else None


class RecipeFile(Record, frozen=True, kw_only=True):
    format: int = FORMAT
    bundle: BundleInfo
    pins: dict[str, Pin] = {}
    derived: tuple[Derived, ...] = ()
    units: dict[str, Unit]


class Recipe(RecipeFile, frozen=True, kw_only=True):
    """A checked recipe, with the file that its paths are relative to."""

    path: Path

    @property
    def default_units(self) -> tuple[str, ...]:
        return tuple(name for name, unit in self.units.items() if unit.default)

    @property
    def required_units(self) -> tuple[str, ...]:
        return tuple(name for name in self.default_units if self.units[name].required)
