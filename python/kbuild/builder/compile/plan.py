"""What a build would compile, as an immutable value."""

from msgspec import Struct

from kbuild.errors import InvalidArtifact
from kbuild.recipe.model import Defines
from kbuild.targets.arch import Target


class KernelSummary(Struct, frozen=True):
    unit: str
    entry: str
    variant: str | None
    work_item: str


class WorkItem(Struct, frozen=True):
    """One compile job: a source of a unit, or one variant of it."""

    id: str
    unit: str
    source: str  # as a recipe would write it
    variant: str | None
    entries: tuple[str, ...]  # one name for each kernel
    estimated: bool = False  # the entries are read off the source, and not given by the recipe
    targets: tuple[Target, ...] = ()  # the unit's, within the source's own limits
    flags: tuple[str, ...] = ()  # the source's own
    defines: Defines = {}

    @property
    def summaries(self) -> tuple[KernelSummary, ...]:
        return tuple(KernelSummary(self.unit, name, self.variant, self.id) for name in self.entries)


class PlannedUnit(Struct, frozen=True):
    name: str
    targets: tuple[Target, ...]
    uncovered: tuple[Target, ...]  # asked for, but outside the unit's limits
    work_items: tuple[WorkItem, ...]
    left_out: tuple[str, ...] = ()  # sources whose limits exclude all the unit's targets

    @property
    def estimated(self) -> bool:
        return any(item.estimated for item in self.work_items)

    @property
    def variants(self) -> tuple[str, ...]:
        return tuple(item.variant for item in self.work_items if item.variant)

    @property
    def kernel_count(self) -> int:
        return sum(len(item.entries) for item in self.work_items)


class Plan(Struct, frozen=True):
    """The fingerprint is a label for people. Reuse is decided by whole digests, never by it."""

    name: str
    version: str
    fingerprint: str
    units: tuple[PlannedUnit, ...]
    left_out: tuple[PlannedUnit, ...]  # their limits exclude every architecture asked for

    @property
    def kernel_count(self) -> int:
        return sum(unit.kernel_count for unit in self.units)

    @property
    def estimated(self) -> bool:
        """Whether the count of kernels is a guess, since only a compile expands templates."""
        return any(unit.estimated for unit in self.units)

    @property
    def work_items(self) -> tuple[WorkItem, ...]:
        return tuple(item for unit in self.units for item in unit.work_items)

    @property
    def summaries(self) -> tuple[KernelSummary, ...]:
        return tuple(summary for item in self.work_items for summary in item.summaries)

    @property
    def gaps(self) -> tuple[str, ...]:
        """In words, what was asked for and stays uncovered."""
        units = (
            f"{unit.name} is limited by its recipe, so {' '.join(map(str, unit.uncovered))} stays "
            f"uncovered{'' if unit.targets else ' and the unit is left out'}"
            for unit in (*self.units, *self.left_out)
            if unit.uncovered
        )
        sources = (
            f"{source} is limited to other architectures, so {unit.name} is built without it"
            for unit in self.units
            for source in unit.left_out
        )
        return (*units, *sources)

    def summary(self, index: int) -> KernelSummary:
        if not 0 <= index < self.kernel_count:
            raise InvalidArtifact(
                "plan", f"it has {self.kernel_count} kernels, and none at {index}"
            )
        return self.summaries[index]

    def summaries_of(self, work_item: str) -> tuple[KernelSummary, ...]:
        for item in self.work_items:
            if item.id == work_item:
                return item.summaries
        raise InvalidArtifact("plan", f"it has no work item {work_item}")
