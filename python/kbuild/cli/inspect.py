"""`kbuild inspect`."""

import click

from kbuild.cli.common import Answer, kbuild_command


@kbuild_command(
    example="kbuild inspect some_kernels.whl --gpu H100 --driver 570.133.20\n"
    "kbuild inspect some_kernels.whl --env .venv\n"
    "kbuild inspect --env .venv --gpu A100 --gpu H100"
)
@click.argument("path", metavar="[FILE]", required=False)
@click.option("--gpu", "gpus", multiple=True, metavar="G", help="Judge for H100, 9.0 or sm_90.")
@click.option("--driver", metavar="V", help="Its CUDA version (12.8) or number (570.133.20).")
@click.option("--kernels", is_flag=True, help="List the kernels and what each one takes.")
@click.option("--env", metavar="PREFIX", help="Does it load in this venv, conda prefix or image?")
@click.option("--library-path", metavar="A:B", help="The LD_LIBRARY_PATH that --env runs with.")
def command(
    path: str | None,
    gpus: tuple[str, ...],
    driver: str | None,
    kernels: bool,
    env: str | None,
    library_path: str | None,
) -> Answer:
    """Show what a shared object, wheel or bundle holds, where it loads and on which GPUs it runs.

    Nothing is loaded or run, and no signature is checked. With --gpu, which may be repeated, the
    exit status is 1 unless every library with GPU code runs. With --env it is 1 if one does not
    load; with no FILE, all its libraries that are linked to CUDA or torch are judged.
    """
    from kbuild.api.inspect import inspect
    from kbuild.cli.inspect_text import describe, describe_environment

    inspection = inspect(
        path, gpus=gpus, driver=driver, kernels=kernels, env=env, library_path=library_path
    )
    lines = describe(inspection) if path else describe_environment(inspection)
    return Answer(inspection.to_dict(), lines, inspection.errors)
