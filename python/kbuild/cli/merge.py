"""`kbuild merge`."""

from pathlib import Path

import click

from kbuild.cli.common import Answer, kbuild_command


@kbuild_command(example="kbuild merge parts/* --out bundle")
@click.argument("parts", metavar="BUNDLE...", type=Path, nargs=-1, required=True)
@click.option("--out", type=Path, required=True, metavar="DIR", help="The merged bundle.")
@click.option("--key", metavar="PEM|URI", help="Sign the result with this private key.")
@click.option("--unsigned", is_flag=True, help="Do not sign, even with KBUILD_SIGNING_KEY set.")
@click.option("--trust", metavar="PEM", multiple=True, help="Each part must be signed by this key.")
def command(
    parts: tuple[Path, ...], out: Path, key: str | None, unsigned: bool, trust: tuple[str, ...]
) -> Answer:
    """Join bundles of one release, unit by unit.

    Each manifest is first checked against its binary. With no key, the result is unsigned.
    """
    from kbuild.api.merge import merge

    contents, signer = merge(parts, out, key=key, unsigned=unsigned, trust=trust or None)
    state = f"signed by {signer}" if signer else "unsigned until `kbuild sign`"
    return Answer(
        {
            "bundle": out,
            "name": contents.name,
            "version": contents.version,
            "units": [{"name": unit} for unit in contents.libraries],
            "signer": signer and signer.facts,
        },
        [f"{out}: {contents.name} {contents.version} ({', '.join(contents.libraries)}), {state}"],
    )
