"""`kbuild pubkey`."""

from pathlib import Path

import click

from kbuild.cli.common import Answer, kbuild_command


@kbuild_command(example="kbuild pubkey --key 'hsm:2?label=release' --out release.pub.pem")
@click.option("--key", metavar="PEM|URI", help="A key that signs.")
@click.option("--out", metavar="PEM", type=Path, help="A new file.  [default: print it]")
def command(key: str | None, out: Path | None) -> Answer:
    """Give the public half of a signing key, for --trust."""
    from kbuild.api.pubkey import pubkey

    public = pubkey(key, out)
    pem = public.pem.decode()
    return Answer(
        {"public_key": out, "key_id": public.key_id, "pem": pem},
        [f"{out}: {public}; verify with --trust"] if out else pem.splitlines(),
    )
