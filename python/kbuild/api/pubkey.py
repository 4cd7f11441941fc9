"""`kbuild pubkey`: the public half of a key that signs."""

from pathlib import Path

from kbuild.errors import InvalidUsage
from kbuild.files.atomic import create_file
from kbuild.trust.choice import public_half
from kbuild.trust.keys import PublicKey


def pubkey(key: str | None, out: Path | None) -> PublicKey:
    """Of `key`, or else of KBUILD_SIGNING_KEY."""
    if not (public := public_half(key)):
        raise InvalidUsage("name the key with --key or KBUILD_SIGNING_KEY")
    if out and not create_file(out, public.pem):
        raise InvalidUsage(f"{out} exists, and a key is never overwritten; choose another --out")
    return public
