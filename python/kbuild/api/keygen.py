"""`kbuild keygen`: a new Ed25519 key pair."""

import os
from pathlib import Path

from kbuild.errors import InvalidUsage
from kbuild.files.atomic import create_file
from kbuild.trust.keys import PublicKey, generate_private_pem, parse_signing_key


def keygen(out: str) -> tuple[Path, PublicKey]:
    """Write `NAME.pem`, for its owner alone, and `NAME.pub.pem`. Returns the latter and its key."""
    private = Path(out)
    if private.is_dir() or out.endswith("/"):
        raise InvalidUsage(f"{private} is a folder; name a file, such as {private / 'key.pem'}")
    public = private.with_name(f"{private.name.removesuffix('.pem')}.pub.pem")
    pem = generate_private_pem()
    key = parse_signing_key(pem, str(private)).public
    if os.path.lexists(public) or not create_file(private, pem, mode=0o600):
        taken = private if os.path.lexists(private) else public
        raise InvalidUsage(f"{taken} exists, and a key is never overwritten; choose another --out")
    create_file(public, key.pem)
    return public, key
