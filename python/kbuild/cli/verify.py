"""`kbuild verify`."""

from typing import TYPE_CHECKING, Any

import click

from kbuild.cli.choice import deployment_options
from kbuild.cli.common import Answer, counted, kbuild_command, table

if TYPE_CHECKING:
    from kbuild.llm.admission.deployment import DeploymentOptions
    from kbuild.resolver.resolve import Resolution
    from kbuild.resolver.verified import VerifiedUnit
    from kbuild.trust.statement import CheckRecord

_HOW = {"yes": "", "jit": ", from PTX that the driver compiles at first use"}


@kbuild_command(example="kbuild verify bundle --trust release.pub.pem --gpu H100 --driver 580")
@click.argument("path", metavar="[BUNDLE|WHEEL]", required=False)
@click.option("--trust", metavar="PEM", multiple=True, help="A public key to accept, and no other.")
@click.option("--recipe", metavar="R", help="Require this recipe's units: a file, or ferrum.")
@click.option("--unit", "units", metavar="U", multiple=True, help="Require this unit.")
@click.option("--expect", metavar="NAME==VERSION", help="Require this release.")
@click.option("--inputs", metavar="DIGEST", help="Require this inputs digest.")
@click.option("--gpu", "gpus", metavar="G", multiple=True, help="It must run on 9.0, H100, ...")
@click.option("--driver", metavar="V", help="... under this driver: 12.8, or 570.133.20.")
@click.option("--no-jit", is_flag=True, help="... from SASS, with no PTX compiled at first use.")
@click.option("--checked", is_flag=True, help="Require a signed record of `kbuild check`.")
@click.option("--model", "models", metavar="M", multiple=True, help="It must serve this model.")
@deployment_options
def command(
    path: str | None,
    trust: tuple[str, ...],
    models: tuple[str, ...],
    deployment: "DeploymentOptions",
    **asked: Any,
) -> Answer:
    """Check a bundle's signature, files, exports and targets.

    With no path, the installed package is checked. --trust, --unit, --gpu and --model may be
    repeated.
    """
    from kbuild.api.verify import examine, make_request, make_workload
    from kbuild.resolver.targets import how_it_runs

    workload = make_workload(models, deployment)
    request = make_request(**asked)
    resolution = examine(path, trust or None, request, workload)
    facts, lines = _facts(resolution), _lines(resolution)
    if resolution.verified:
        gpus = {str(gpu): how_it_runs(resolution.verified, gpu, request) for gpu in request.gpus}
        facts |= {"gpus": gpus, "driver": request.driver and str(request.driver), "models": models}
        lines += (f"runs on {gpu}{_HOW[runs]}" for gpu, runs in gpus.items())
        lines += (f"serves {model}" for model in models)
        if request.checked:
            records = filter(None, map(resolution.identity.check_of, resolution.verified))
            lines += map(_record_line, records)
        facts["warnings"] = resolution.verified.warnings
        lines += (f"warning: {warning}" for warning in resolution.verified.warnings)
    return Answer(facts, lines, resolution.errors)


def _facts(resolution: "Resolution") -> dict[str, Any]:
    product, signer = resolution.identity.product, resolution.identity.signer
    wheel = resolution.identity.wheel
    return {
        "name": product.name,
        "version": product.version,
        "wheel": wheel and {"name": wheel.name, "version": wheel.version},
        "signer": signer.facts,
        "inputs_digest": product.inputs_digest,
        "units": [
            _unit_facts(unit, resolution.identity.check_of(unit))
            for unit in resolution.verified or ()
        ],
    }


def _unit_facts(unit: "VerifiedUnit", record: "CheckRecord | None") -> dict[str, Any]:
    import msgspec

    manifest = unit.manifest
    return {
        "name": unit.name,
        "operator": manifest.operator,
        "sha256": manifest.sha256,
        "exports": manifest.exports,
        "variants": [variant.name for variant in manifest.variants],
        "images": [{"kind": image.kind, "arch": image.arch} for image in unit.binary.images],
        "checked": msgspec.to_builtins(record),
    }


def _record_line(record: "CheckRecord") -> str:
    executed = len(record.executed)
    return (
        f"{record.unit} was checked as {' and '.join(record.ptx)} on a virtual {record.gpu}: "
        f"{executed} of {counted(record.kernels, 'kernel')} executed "
        f"({100 * executed // max(record.kernels, executed)}%)"
    )


def _lines(resolution: "Resolution") -> list[str]:
    product, verified = resolution.identity.product, resolution.verified
    lines = [f"{product.name} {product.version}, signed by {resolution.identity.signer}"]
    if wheel := resolution.identity.wheel:
        lines.append(f"in the wheel {wheel.name} {wheel.version}")
    if product.inputs_digest:
        lines.append(f"inputs {product.inputs_digest}")
    if verified is None:
        return lines
    if not len(verified):
        return [*lines, "verified: every member of the wheel; it carries no kernels"]
    rows = [
        (
            unit.name,
            counted(len(unit.manifest.exports), "export"),
            counted(len(unit.manifest.variants), "variant"),
            " ".join(dict.fromkeys(map(str, unit.binary.images))) or "no GPU code",
        )
        for unit in verified
    ]
    exports = sum(len(unit.manifest.exports) for unit in verified)
    total = f"verified: {counted(len(verified), 'unit')}, {exports} of {counted(exports, 'export')}"
    return [*lines, *table(rows, indent="  "), total]
