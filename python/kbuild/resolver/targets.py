"""Whether a unit runs: on the GPUs that a caller names, or on this machine."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from kbuild.bundle.wheels.tags import MATCH_THE_TAG, broken_promises, wrong_platform
from kbuild.errors import UnsupportedTarget
from kbuild.resolver.request import Request
from kbuild.resolver.verified import VerifiedBundle, VerifiedUnit
from kbuild.targets.gate import require_driver, require_gpus, require_host, require_no_torch
from kbuild.targets.gpus import Driver, Gpu
from kbuild.targets.verdict import BEST_FIRST, Runs, images_taken, judge, wrong_processor

if TYPE_CHECKING:
    from kbuild.targets.host import Host

_STUBS = {"empty": "have an empty body", "trap": "only trap"}


def check_targets(unit: VerifiedUnit, request: Request) -> None:
    if refusals := target_refusals(unit, request):
        raise refusals[0]


def target_refusals(unit: VerifiedUnit, request: Request) -> list[UnsupportedTarget]:
    """One for each GPU that fails, or else the one that holds for all."""
    binary = unit.binary
    if reason := wrong_platform(request.platforms, binary.machine):
        return [UnsupportedTarget(unit.name, "its wheel's platform", reason, MATCH_THE_TAG)]
    refusals = []
    try:
        require_no_torch(unit.name, binary.needed, binary.torch_symbols)
        refusals = [one for gpu in request.gpus if (one := _refusal_on(gpu, unit, request))]
        require_driver(unit.name, binary.containers, request.driver)
    except UnsupportedTarget as refusal:
        return refusals or [refusal]
    return refusals


def target_warnings(unit: VerifiedUnit, request: Request) -> Iterator[str]:
    """What speaks against a unit that has passed."""
    for broken in broken_promises(
        request.platforms, unit.binary.machine, unit.binary.symbol_versions
    ):
        yield f"{unit.name}: {broken}"
    for gpu in request.gpus:
        for caution in request.cautions:
            yield from caution(unit, gpu, request.driver)
        yield from _stub_warnings(gpu, unit, request.driver)
    if request.gpus and (count := unit.binary.opaque_images):
        yield f"{count} of the GPU images of {unit.name} could not be read, and were not judged"


def _stub_warnings(gpu: Gpu, unit: VerifiedUnit, driver: Driver | None) -> Iterator[str]:
    from kbuild.binary.images import stub_kernels  # only a question about a GPU needs it

    containers = unit.binary.each_container
    taken = images_taken(containers, gpu, driver)
    stubs = stub_kernels(unit.library, unit.manifest.library, [taken.get(c) for c in containers])
    for kind, what in _STUBS.items():
        if names := [name for name, stub in stubs.items() if stub == kind]:
            yield f"on {gpu}, these kernels of {unit.name} {what}: {'; '.join(names)}"


def how_it_runs(verified: VerifiedBundle, gpu: Gpu, request: Request) -> Runs:
    """`yes`, or `jit` if any unit has only PTX for the GPU."""
    answers = (judge(unit.binary.containers, gpu, request.driver).runs for unit in verified)
    return max(answers, key=BEST_FIRST.index, default="yes")


def check_host(verified: VerifiedBundle, host: "Host") -> None:
    for unit in verified:
        binary = unit.binary
        require_host(unit.name, binary.machine, binary.symbol_versions, binary.containers, host)


def _refusal_on(gpu: Gpu, unit: VerifiedUnit, request: Request) -> UnsupportedTarget | None:
    binary = unit.binary
    if verdict := wrong_processor(binary.machine, gpu):
        return UnsupportedTarget(unit.name, str(gpu), verdict.reason, verdict.remedy)
    if binary.opaque_images and not any(one.has_kernels for one in binary.containers):
        reason = "none of its GPU code can be read as SASS or PTX, so nothing says that it does"
        return UnsupportedTarget(unit.name, str(gpu), reason, "build it with SASS or PTX")
    try:
        no_jit = not request.allow_jit
        require_gpus(unit.name, binary.containers, [gpu], request.driver, no_jit=no_jit)
    except UnsupportedTarget as refusal:
        if limit := _limit_of_the_recipe(unit, gpu, request):
            refusal.remedy = f"cannot be built: {limit}"
        return refusal
    return None


def _limit_of_the_recipe(unit: VerifiedUnit, gpu: Gpu, request: Request) -> str | None:
    from kbuild.recipe.architectures import why_unbuildable  # only a refusal needs it

    recipe = request.recipe or request.known
    declared = recipe.units.get(unit.name) if recipe else None
    if recipe and declared and declared.operator == unit.manifest.operator:
        return why_unbuildable(recipe, unit.name, gpu.arch)
    return None
