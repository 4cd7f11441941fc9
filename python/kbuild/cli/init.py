"""`kbuild init`."""

import click

from kbuild.cli.common import Answer, kbuild_command, tell


@kbuild_command(example="kbuild init my-ops")
@click.argument("name")
@click.option(
    "--kbuild",
    metavar="REQUIREMENT",
    help="Where pip gets kbuild to build it.  [default: where this one came from]",
)
def command(name: str, kbuild: str | None) -> Answer:
    """Make the folder NAME: a kernel project that pip installs."""
    from kbuild.api.init import init

    made = init(name, kbuild)
    for warning in made.warnings:
        tell(f"warning: {warning}")
    lines = [f"made {name}:", *(f"  {file}" for file in made.files)]
    return Answer(
        made._asdict(), [*lines, f"next: cd {name} && pip install -e '.[test]' && pytest"]
    )
