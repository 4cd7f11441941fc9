"""`kbuild wheel`."""

from pathlib import Path
from typing import Any

import click

from kbuild.cli.common import Answer, kbuild_command, tell


@kbuild_command(example="kbuild wheel bundle --name my-kernels --key release.pem")
@click.argument("bundle", type=Path)
@click.option("--name", metavar="NAME", help="The distribution's name.  [default: the bundle's]")
@click.option("--version", metavar="V", help="Its version.  [default: the bundle's]")
@click.option("--requires", metavar="SPEC", multiple=True, help="A further dependency.")
@click.option(
    "--out", type=Path, default="dist", show_default=True, metavar="DIR", help="Where it goes."
)
@click.option("--key", metavar="PEM|URI", help="Sign the wheel with this private key.")
@click.option("--unsigned", is_flag=True, help="Leave the signing to a later `kbuild sign`.")
@click.option("--trust", metavar="PEM", multiple=True, help="A key that signed the bundle.")
def command(bundle: Path, out: Path, trust: tuple[str, ...], **options: Any) -> Answer:
    """Make a wheel of a bundle, with a load() that verifies first."""
    from kbuild.api.wheel import wheel

    built = wheel(bundle, out, trust=trust or None, **options)
    for notice in built.notices:
        tell(notice)
    state = f"signed by {built.signer}" if built.signer else "unsigned until `kbuild sign`"
    return Answer(
        {
            "wheel": built.path,
            "package": built.package,
            "signer": built.signer and built.signer.facts,
        },
        [f"{built.path}, {state}", f"once it is installed: {built.package}.load()"],
    )
