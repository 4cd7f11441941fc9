"""`kbuild admit`."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import click

from kbuild.cli.choice import deployment_options
from kbuild.cli.common import Answer, kbuild_command, table

if TYPE_CHECKING:
    from kbuild.llm.admission.deployment import DeploymentOptions
    from kbuild.llm.admission.report import Operation, Report


@kbuild_command(
    example="kbuild admit models/llama-gptq --tp 2\n"
    "kbuild admit models/gpt-oss --only experts --bundle bundle --gpu H100"
)
@click.argument("model")
@click.option("--bundle", metavar="B", help="A bundle or wheel. Default: all that can be built.")
@click.option("--trust", metavar="PEM", multiple=True, help="A public key to accept for it.")
@click.option("--recipe", metavar="R", default="ferrum", help="What can be built. Default: ferrum.")
@click.option("--gpu", metavar="G", help="The units needed must run on it: 9.0, sm_90 or H100.")
@deployment_options
def command(
    model: str,
    bundle: str | None,
    trust: tuple[str, ...],
    recipe: str,
    gpu: str | None,
    deployment: "DeploymentOptions",
) -> Answer:
    """Say whether the kernels can run a model, and how.

    MODEL is a Hugging Face model folder or its config.json. No weights are read.
    """
    import msgspec

    from kbuild.api.admit import admit

    report = admit(model, bundle=bundle, trust=trust or None, recipe=recipe, gpu=gpu, **deployment)
    return Answer({**msgspec.to_builtins(report), "needs": report.needs}, list(_lines(report)))


def _lines(report: "Report") -> Iterator[str]:
    from kbuild.llm.admission.deployment import PARTS

    asked = "" if report.parts == PARTS else f" for {' and '.join(report.parts)} only"
    facts = [report.family, report.dtype, f"tensor-parallel {report.tp}", f"{report.qkv} QKV"]
    facts += [f"at most {report.max_len} tokens"] * bool(report.max_len)
    yield f"{report.model} is admitted{asked}: {', '.join(filter(None, [*facts, report.gpu]))}"
    served_alike: dict[tuple[str, ...], list[Operation]] = {}
    for operation in report.operations:
        served_alike.setdefault(tuple(_service(operation)), []).append(operation)
    for (heading, *details), operations in served_alike.items():
        yield from ("", heading)
        yield from (f"  {detail}" for detail in details)
        yield from table([_row(operation) for operation in operations], indent="    ")
    yield ""
    needs = [f"{unit} ({', '.join(names) or 'repack'})" for unit, names in report.needs.items()]
    yield f"needs: {'; '.join(needs) or 'no kernels'}"
    yield from (f"note: {note}" for note in report.notes)


def _service(operation: "Operation") -> Iterator[str]:
    if operation.lowering == "engine":
        yield "unquantised: left to the engine's own dense product"
        return
    yield f"{operation.kind}, {operation.storage}: {operation.unit}:{operation.variant}"
    yield f"export: {' or '.join(operation.exports)}"
    if transform := operation.transform:
        yield f"transform: to {transform.target}, by {transform.export or 'padding'}"
    else:
        yield "direct: no transform"
    state = (
        f"{each.name} {each.dtype}" + (" (paged)" if each.placement == "paged" else "")
        for each in operation.state
    )
    yield f"state: {', '.join(state)}"


def _row(operation: "Operation") -> tuple[str, str, str]:
    from kbuild.llm.checkpoints.model import layer_ranges

    layers = f"layers {layer_ranges(operation.layers)}" if operation.layers else ""
    padded = operation.transform and operation.transform.padded
    shape = _shape(operation.shape) + (f", padded to {_shape(padded)}" if padded else "")
    if operation.kind == "attention":
        scale = "unknown" if operation.scale is None else f"{operation.scale:.7g}"
        shape += f" scale={scale} {_shape(operation.features)}"
    return operation.name, layers, shape.rstrip()


def _shape(sizes: Mapping[str, float]) -> str:
    return " ".join(f"{name}={size}" for name, size in sizes.items())
