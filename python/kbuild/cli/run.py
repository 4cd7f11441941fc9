"""`kbuild run`."""

import click

from kbuild.cli.common import Answer, counted, from_here, kbuild_command, tell

_LARGEST = 2**63 - 1


@kbuild_command(example="kbuild run -- ./program\nkbuild run --gpu L4 --report run.json -- pytest")
@click.option("--gpu", metavar="GPU", help="The GPU to imitate.  [default: A100]")
@click.option("--report", metavar="FILE", help="Write the findings there, as JSON.")
@click.option(
    "--seed",
    type=click.IntRange(0, _LARGEST),
    metavar="N",
    help="Picks another order of blocks, warps and diverged lanes.",
)
@click.option("--results-only", is_flag=True, help="Look for neither races nor uninitialised data.")
@click.option(
    "--limit",
    type=click.IntRange(1, _LARGEST),
    metavar="N",
    help="End a launch in which no block ends for N warp instructions.  [default: 1000000000]",
)
@click.option(
    "--jobs", "-j", type=click.IntRange(1, 4096), metavar="N", help="Use at most N cores."
)
@click.argument(
    "arguments", metavar="-- COMMAND...", type=click.UNPROCESSED, nargs=-1, required=True
)
def command(
    gpu: str | None,
    report: str | None,
    seed: int | None,
    results_only: bool,
    limit: int | None,
    jobs: int | None,
    arguments: tuple[str, ...],
) -> Answer:
    """Run a CUDA program on the CPU, and check it.

    Finds bad addresses, uninitialised data, races, divergent barriers and deadlocks. Link the
    program with `-cudart shared`, and compile it with `-lineinfo`.

    Exit status: the command's own if that is not 0, else 1 on a finding.
    """
    from kbuild.api.run import run
    from kbuild.checker.settings import DEFAULT_GPU, DEFAULT_LIMIT, RunSettings, VirtualGpu

    imitated = VirtualGpu.named(gpu or DEFAULT_GPU)
    settings = RunSettings(imitated, seed or 0, not results_only, limit or DEFAULT_LIMIT, jobs)
    stdout_is_ours = click.get_current_context().params["as_json"]
    result = run(arguments, settings, report, stdout_to_stderr=stdout_is_ours)
    for finding in result.findings:
        tell(from_here(str(finding)))
    launches = f"{result.launches} launch{'' if result.launches == 1 else 'es'}"
    tell(f"virtual {imitated.name}: {launches}, {counted(len(result.findings), 'finding')}")
    return Answer(result.as_json(), status=result.status)


# Without `--` too, the options that follow the program are its own.
command.allow_interspersed_args = False
