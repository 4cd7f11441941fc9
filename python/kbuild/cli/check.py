"""`kbuild check`."""

from typing import TYPE_CHECKING, Any

import click

from kbuild.cli.common import Answer, counted, kbuild_command, table, tell

if TYPE_CHECKING:
    from kbuild.checker.checking import CheckResult

_KERNELS_LISTED = 20


@kbuild_command(
    example="kbuild check build/bundle --record\nkbuild check build/bundle -- pytest",
    trailed=True,
)
@click.argument("path", metavar="[BUNDLE|WHEEL] [-- COMMAND...]", required=False)
@click.option(
    "--recipe", metavar="FILE", help="Has examples and references.  [default: kbuild.toml]"
)
@click.option("--unit", "units", metavar="U", multiple=True, help="Only this unit; repeatable.")
@click.option("--gpu", default="A100", show_default=True, metavar="G", help="The GPU to imitate.")
@click.option(
    "--seed",
    type=click.IntRange(0, 2**63 - 1),
    default=0,
    metavar="N",
    help="Picks other values, and another schedule.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 10**6),
    metavar="SECONDS",
    help="For each call (90), or for the command (none).",
)
@click.option("--record", is_flag=True, help="Write the result into the bundle, and sign again.")
@click.option("--key", "keys", metavar="PEM|URI", multiple=True, help="Sign the record with it.")
@click.option("--trust", metavar="PEM", multiple=True, help="It must be signed by this key now.")
def command(words: tuple[str, ...], trust: tuple[str, ...], **asked: Any) -> Answer:
    """Run a bundle's kernels on the virtual GPU.

    Each declared export is called on generated inputs, and compared with its reference. With
    `-- COMMAND`, that is watched instead. The bundle is build/bundle unless one is named.
    """
    from kbuild.api.check import examine

    as_json = click.get_current_context().params["as_json"]
    result, signers = examine(
        command=words, trust=trust or None, notice=tell, keep_stdout_clear=as_json, **asked
    )
    lines = check_lines(result)
    if signers:
        lines.append(f"recorded, and signed by {' and '.join(str(key.public) for key in signers)}")
    elif signers is not None:
        lines.append("recorded, unsigned: `kbuild sign` comes next")
    if signers is not None:
        lines += (f"{unit.name} failed, and has no record" for unit in result.units if unit.failed)
    return Answer(check_facts(result) | {"recorded": signers is not None}, lines, result.errors)


def check_facts(result: "CheckResult") -> dict[str, Any]:
    import msgspec

    units = [
        {
            "name": unit.name,
            "kernels": len(unit.kernels),
            "executed": len(unit.executed),
            "calls": unit.calls,
            "never_ran": unit.never_ran,
            "compared": unit.compared,
        }
        for unit in result.units
    ]
    findings = msgspec.to_builtins(result.findings)
    return {"gpu": result.gpu, "units": units, "findings": findings, "notes": result.notes}


def check_lines(result: "CheckResult") -> list[str]:
    rows = [
        (
            unit.name,
            f"{len(unit.executed)} of {counted(len(unit.kernels), 'kernel')} executed",
            counted(unit.calls, "call") if unit.calls else "",
            f"compared: {', '.join(unit.compared)}" if unit.compared and not unit.failed else "",
        )
        for unit in result.units
    ]
    lines = table(rows)
    for unit in result.units:
        idle = unit.never_ran
        lines += (f"never ran, in {unit.name}: {name}" for name in idle[:_KERNELS_LISTED])
        if more := len(idle[_KERNELS_LISTED:]):
            lines.append(f"never ran, in {unit.name}: {more} more, which --json lists")
    verdict = f"virtual {result.gpu}: {counted(len(result.findings), 'finding')}"
    return [*lines, *result.notes, verdict]
