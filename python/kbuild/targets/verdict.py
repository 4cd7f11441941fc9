"""Whether GPU code runs on a GPU under a driver, and if not, why and what to do."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from kbuild.targets.arch import Arch
from kbuild.targets.gpu_code import Container, Image
from kbuild.targets.gpus import Driver, Gpu
from kbuild.targets.releases import describe_driver, dotted, first_cuda_for_ptx, undotted
from kbuild.targets.table import CAPABILITIES, CUDA_MACHINES, RELEASES, ZSTD_CUDA, Version

Runs = Literal["yes", "jit", "partly", "no"]
BEST_FIRST: tuple[Runs, ...] = ("yes", "jit", "partly", "no")


class Verdict(msgspec.Struct, frozen=True):
    runs: Runs
    reason: str
    remedy: str = ""
    needs_cuda: str | None = None  # the oldest driver under which what runs does so

    @property
    def ok(self) -> bool:
        return self.runs in ("yes", "jit")


class Need(NamedTuple):
    """Something that asks for a driver of at least this CUDA version."""

    cuda: Version
    cause: str


class _Route(NamedTuple):
    """One way to get a container's kernels onto the GPU."""

    jit: bool
    need: Need
    image: Image | None = None  # None where the driver links the code anew


def wrong_processor(machine: str, gpu: Gpu) -> Verdict | None:
    """The `no` for host code that cannot run beside this GPU, whatever GPU code it has."""
    machines = (gpu.machine,) if gpu.machine else CUDA_MACHINES
    if machine in machines:
        return None
    wanted = " or ".join(machines)
    reason = f"it was built for {machine}, and this GPU comes only with {wanted}"
    return Verdict("no", reason, f"use a build for {wanted}")


def judge(containers: Sequence[Container], gpu: Gpu, driver: Driver | None = None) -> Verdict:
    """Judge each container apart, then sum up. No driver stands for a new enough one."""
    linkages = {container.linkage for container in containers}
    if "relocatable" in linkages and "linked" not in linkages:
        reason = "its relocatable GPU code (-rdc) was never device-linked"
        return Verdict("no", reason, "link it with nvcc, or add the object from `nvcc -dlink`")
    routes = _routes_by_container(containers, gpu.arch)
    if not routes:
        return Verdict("yes", "it has no kernels")
    taken = {container: _usable(offered, driver) for container, offered in routes.items()}
    working = [route for route in taken.values() if route]
    needs_cuda = dotted(max(route.need.cuda for route in working)) if working else None

    if stranded := [container for container, route in taken.items() if route is None]:
        reason, remedy = _explain({one: routes[one] for one in stranded}, gpu.arch, driver)
        if not working:
            return Verdict("no", reason, remedy)
        return Verdict("partly", f"{_share(stranded, routes)}, {reason}", remedy, needs_cuda)

    if compiled := [container for container, route in taken.items() if route and route.jit]:
        reason = f"with no SASS to use on {gpu.arch}, the driver compiles PTX at first use"
        if len(compiled) < len(routes):
            reason = f"{_share(compiled, routes)}, {reason}"
        return Verdict("jit", reason, _rebuild(gpu.arch), needs_cuda)
    return Verdict("yes", f"it has SASS that runs on {gpu.arch}", needs_cuda=needs_cuda)


def stranded_containers(
    containers: Sequence[Container], gpu: Gpu, driver: Driver | None
) -> list[Container]:
    """The containers whose kernels cannot be launched."""
    routes = _routes_by_container(containers, gpu.arch)
    return [one for one, offered in routes.items() if _usable(offered, driver) is None]


def images_taken(
    containers: Sequence[Container], gpu: Gpu, driver: Driver | None
) -> dict[Container, Image]:
    """The image that each container's kernels come from: SASS before PTX, and the newest."""

    def best(container: Container) -> Image | None:
        routes = (one for one in _routes(container, gpu.arch) if _usable([one], driver))
        images = (route.image for route in routes if route.image)
        return max(images, key=lambda i: (i.kind == "sass", Arch.from_name(i.arch)), default=None)

    taken = {container: best(container) for container in _judged(containers)}
    if any(one.linkage == "linked" and image is None for one, image in taken.items()):
        taken |= {one: best(one) for one in containers if one.linkage == "relocatable"}
    return {container: image for container, image in taken.items() if image}


def driver_floor(containers: Sequence[Container]) -> Need | None:
    """What the code asks of the driver on whichever GPU: each container's least demanding image."""
    needs = (min(_need(image, one) for image in one.images) for one in _judged(containers))
    return max(needs, default=None)


def _judged(containers: Sequence[Container]) -> list[Container]:
    """The containers that count: link stubs do not, nor the inputs of a device link."""
    judged = [container for container in containers if container.images and container.has_kernels]
    if any(container.linkage == "linked" for container in judged):
        return [container for container in judged if container.linkage != "relocatable"]
    return judged


def _routes_by_container(
    containers: Sequence[Container], gpu: Arch
) -> dict[Container, list[_Route]]:
    relinked = _relink_routes(containers, gpu)
    return {
        container: _routes(container, gpu) + (relinked if container.linkage == "linked" else [])
        for container in _judged(containers)
    }


def _routes(container: Container, gpu: Arch) -> list[_Route]:
    known = CAPABILITIES.get(gpu.number)
    gpu_need = Need(known.first_cuda if known else RELEASES[0].cuda, f"an {gpu} GPU")
    routes = []
    for image in container.images:
        arch, jit = Arch.from_name(image.arch), image.kind == "ptx"
        if arch.ptx_runs_on(gpu) if jit else arch.sass_runs_on(gpu):
            # Of two equal needs, the library's own says more than the GPU's.
            need = max(_need(image, container), gpu_need, key=lambda need: need.cuda)
            routes.append(_Route(jit, need, image))
    return routes


def _relink_routes(containers: Sequence[Container], gpu: Arch) -> list[_Route]:
    """The driver can redo a device link, if every input has code for the GPU."""
    inputs = [_routes(one, gpu) for one in containers if one.linkage == "relocatable"]
    if not inputs or not all(inputs):
        return []
    return [_Route(True, max(min(routes, key=_sass_first).need for routes in inputs))]


def _need(image: Image, container: Container) -> Need:
    needs = [Need(RELEASES[0].cuda, "its code")]
    if container.toolkit:
        # Within a major version, SASS loads under any driver.
        major, _ = undotted(container.toolkit)
        needs.append(Need((major, 0), f"code from CUDA {container.toolkit}"))
    if image.ptx_version:
        cuda = first_cuda_for_ptx(undotted(image.ptx_version))
        needs.append(Need(cuda, f"its PTX (ISA {image.ptx_version})"))
    if image.compression == "zstd":
        needs.append(Need(ZSTD_CUDA, "its zstd-compressed code"))
    return max(needs, key=lambda need: need.cuda)


def _usable(routes: Iterable[_Route], driver: Driver | None) -> _Route | None:
    allowed = (route for route in routes if driver is None or route.need.cuda <= driver.cuda)
    return min(allowed, key=_sass_first, default=None)


def _sass_first(route: _Route) -> tuple[bool, Need]:
    return route.jit, route.need


def _explain(
    stranded: dict[Container, list[_Route]], gpu: Arch, driver: Driver | None
) -> tuple[str, str]:
    reasons, remedies = [], []
    if lacking := [container for container, routes in stranded.items() if not routes]:
        images = {image for container in lacking for image in container.images}
        embedded = all(container.linkage == "embedded" for container in lacking)
        which = "embedded image" if embedded else "image"
        reasons.append(f"no {which} runs on {gpu}: there is only {_listed(images)}")
        remedies.append(_rebuild(gpu))
    easiest = [min(routes, key=_oldest_driver_first) for routes in stranded.values() if routes]
    if easiest and driver:
        jit, need, _ = max(easiest, key=lambda route: route.need)
        why_ptx = f"with no SASS to use on {gpu}, " if jit else ""
        reasons.append(why_ptx + too_old(need, driver))
        remedies.append(f"upgrade the driver to {describe_driver(need.cuda)} or later")
        known = CAPABILITIES.get(gpu.number)
        if known is None or known.first_cuda <= driver.cuda:
            remedies[-1] += f", or use a build for {gpu.dotted} from CUDA {dotted(driver.cuda)}"
    return "; and ".join(reasons), "; and ".join(remedies)


def _oldest_driver_first(route: _Route) -> tuple[Version, bool]:
    return route.need.cuda, route.jit


def too_old(need: Need, driver: Driver) -> str:
    return f"{need.cause} needs a driver for CUDA {dotted(need.cuda)}, and this is {driver}"


def _listed(images: Iterable[Image]) -> str:
    found = sorted({(Arch.from_name(image.arch), image.kind) for image in images})
    return " and ".join(
        f"{kind.upper()} for {names}"
        for kind in ("sass", "ptx")
        if (names := ", ".join(str(arch) for arch, its_kind in found if its_kind == kind))
    )


def _share(some: Iterable[Container], every: Iterable[Container]) -> str:
    return f"in {sum(one.count for one in some)} of {sum(one.count for one in every)} containers"


def _rebuild(gpu: Arch) -> str:
    return f"rebuild with {gpu.dotted} in the architecture list (--arch, TORCH_CUDA_ARCH_LIST)"
