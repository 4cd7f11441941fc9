"""`kbuild sign`."""

from pathlib import Path

import click

from kbuild.cli.common import Answer, kbuild_command


@kbuild_command(example="kbuild sign bundle --key release.pem")
@click.argument("path", metavar="BUNDLE|WHEEL", type=Path)
@click.option("--key", "keys", metavar="PEM|URI", multiple=True, help="A private key; repeatable.")
@click.option("--trust", metavar="PEM", multiple=True, help="It must be signed by this key now.")
def command(path: Path, keys: tuple[str, ...], trust: tuple[str, ...]) -> Answer:
    """Sign a bundle or a wheel in place, replacing its signatures.

    Each manifest is first checked against its binary.
    """
    from kbuild.api.sign import sign

    product, signers = sign(path, keys, trust=trust or None)
    return Answer(
        {
            "name": product.name,
            "version": product.version,
            "signers": [signer.facts for signer in signers],
        },
        [f"{product.name} {product.version}, signed by {' and '.join(map(str, signers))}"],
    )
