"""`kbuild.admit`: can these kernels run that model, and how."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from kbuild.errors import InvalidUsage, UnsupportedTarget
from kbuild.llm.admission.admit import admit_model
from kbuild.llm.admission.capabilities import from_bundle, from_recipe
from kbuild.llm.admission.deployment import DeploymentOptions, parse_deployment
from kbuild.llm.admission.report import Report
from kbuild.llm.ferrum import BUILT_IN, find_recipe
from kbuild.locations import StrPath
from kbuild.recipe.architectures import why_unbuildable
from kbuild.targets.gate import require_gpus
from kbuild.targets.gpus import Gpu, parse_gpu
from kbuild.targets.verdict import judge, wrong_processor

if TYPE_CHECKING:
    from kbuild.resolver.verified import VerifiedBundle


def admit(
    model: StrPath,
    *,
    bundle: "StrPath | VerifiedBundle | None" = None,
    trust: Sequence[StrPath] | None = None,
    recipe: StrPath = BUILT_IN,
    gpu: str | None = None,
    tp: int = 1,
    dtype: str | None = None,
    max_len: int | None = None,
    kv_dtype: str | None = None,
    only: str | Iterable[str] = (),
    ignore_keys: str | Iterable[str] = (),
) -> Report:
    """Report how each operation of a Hugging Face model folder or `config.json` is served.

    The kernels are those of `bundle`, or with none, all that `recipe` can build. A refusal is a
    MissingCapability, or an UnsupportedTarget where a unit that is needed cannot run on `gpu`.
    """
    if trust and bundle is None:
        raise InvalidUsage("--trust names the keys for a bundle; give --bundle too")
    options = DeploymentOptions(
        tp=tp, dtype=dtype, max_len=max_len, kv_dtype=kv_dtype, only=only, ignore_keys=ignore_keys
    )
    deployment = parse_deployment(options)
    target = None if gpu is None else parse_gpu(gpu)
    buildable = find_recipe(recipe)
    verified = None if bundle is None else _verified(bundle, trust)
    capabilities = from_recipe(buildable) if verified is None else from_bundle(verified)
    report = admit_model(model, capabilities, deployment, recipe=recipe)
    if target is None:
        return report
    for unit in report.needs:
        if verified and (verdict := wrong_processor(verified[unit].manifest.machine, target)):
            raise UnsupportedTarget(unit, str(target), verdict.reason, verdict.remedy)
        containers = () if verified is None else verified[unit].manifest.containers
        if containers and judge(containers, target, None).ok:
            continue
        if unit in buildable.units and (reason := why_unbuildable(buildable, unit, target.arch)):
            raise UnsupportedTarget(unit, str(target), reason, "cannot be built")
        if containers:
            require_gpus(unit, containers, [target])
    warnings = () if verified is None else tuple(_warnings(verified, report.needs, target))
    return replace(report, gpu=str(target.arch), notes=report.notes + warnings)


def _warnings(verified: "VerifiedBundle", units: Iterable[str], gpu: Gpu) -> Iterator[str]:
    from kbuild.llm.marlin_jit import marlin_jit_warnings  # as slow to import as the resolver

    for unit in units:
        yield from marlin_jit_warnings(verified[unit], gpu, None)


def _verified(
    bundle: "StrPath | VerifiedBundle", trust: Sequence[StrPath] | None
) -> "VerifiedBundle":
    # The signature library is slow to import, and only a bundle needs it.
    from kbuild.api.verify import verify

    return verify(bundle, trust=trust) if isinstance(bundle, str | os.PathLike) else bundle
