"""`kbuild build`."""

import shlex
from typing import Any

import click

from kbuild.cli.check import check_facts, check_lines
from kbuild.cli.choice import choice_options
from kbuild.cli.common import Answer, kbuild_command
from kbuild.cli.plan import beside_a_model, plan_facts, size_of
from kbuild.errors import InvalidUsage


@kbuild_command(
    example="kbuild build --arch '8.0 9.0+PTX' --key release.pem --out bundle\n"
    "kbuild build --recipe examples/saxpy/kbuild.toml"
)
@choice_options
@click.option("--out", metavar="DIR", help="The bundle.  [default: build/bundle]")
@click.option("--key", metavar="PEM|URI", help="Sign with this key, not the development key.")
@click.option("--unsigned", is_flag=True, help="Leave signing to a later job.")
@click.option("--jobs", "-j", type=int, metavar="N", help="Compiles at once.  [default: what fits]")
@click.option("--launcher", metavar="PROGRAM", help="Compile through this, such as sccache.")
@click.option("--sources", metavar="DIR", help="Download nothing: use `kbuild vendor`'s folder.")
@click.option("--debug", is_flag=True, help="Keep line information and symbols.")
@click.option(
    "--check", is_flag=True, help="Run the declared calls on the virtual GPU, and record it."
)
@click.option("--ferrum", metavar="CHECKOUT", help="No bundle, but what this ferrum engine links.")
@click.option("--verbose", "-v", is_flag=True, help="Show each command.")
def command(out: str | None, ferrum: str | None, **arguments: Any) -> Answer:
    """Compile a recipe into a bundle, sign it and verify it."""
    from kbuild.api.build import DEFAULT_OUT, build
    from kbuild.cli.progress import showing_progress

    if ferrum:
        return _for_ferrum(ferrum, out or "build/ferrum", **arguments)
    with showing_progress() as progress:
        result = build(out=out or DEFAULT_OUT, progress=progress, **arguments)
    plan, verified = result.plan, result.verified
    signer = str(verified.signer) if verified else None
    facts: dict[str, Any] = {
        "path": str(result.path),
        "signer": signer,
        "inputs_digest": verified.inputs_digest if verified else None,
        "compiled": result.compiled,
    }
    state = (
        f"signed by {signer}, and verified" if verified else "unsigned: `kbuild sign` comes next"
    )
    size = size_of(plan, with_estimate=False)
    lines = [f"built {plan.name} {plan.version} in {result.path}: {size}", state]
    lines += beside_a_model(plan, arguments)
    if result.check:
        facts["check"] = check_facts(result.check)
        lines = [*check_lines(result.check), *lines]
    return Answer(plan_facts(plan) | facts, lines)


def _for_ferrum(
    checkout: str, out: str, key: str | None, unsigned: bool, check: bool, **arguments: Any
) -> Answer:
    from kbuild.api.ferrum import build_for_ferrum
    from kbuild.cli.progress import showing_progress

    if key or check:
        flag = "--key" if key else "--check"
        raise InvalidUsage(f"ferrum's format has no signature or record; leave out {flag}")
    with showing_progress() as progress:
        plan, lock, compiled = build_for_ferrum(checkout, out, progress=progress, **arguments)
    return Answer(
        plan_facts(plan) | {"path": str(lock.parent), "lock": str(lock), "compiled": compiled},
        [
            f"built {plan.name} {plan.version} in {out}: {size_of(plan, with_estimate=False)}",
            f"build the engine with FERRUM_NATIVE_OPERATOR_SET_LOCK={shlex.quote(str(lock))}",
        ],
    )
