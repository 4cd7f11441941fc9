"""Which key signs, and which keys are believed."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kbuild.errors import BadSignature, InvalidUsage
from kbuild.files.atomic import create_file, replacing_file
from kbuild.files.sets import lies_inside
from kbuild.locations import StrPath, config_folder
from kbuild.trust import keys
from kbuild.trust.keys import PublicKey, SigningKey
from kbuild.trust.secrets import SIGNING_KEY_VARIABLE

if TYPE_CHECKING:
    from kbuild.trust.stores import StoredKey

TRUST_VARIABLE = "KBUILD_TRUST"

# What other programs leave beside a file, under its name: macOS's attributes, Emacs's lock.
_COMPANIONS = ("._", ".#")
_FILE_URI = "file2:"  # securesystemslib's name for a key file

KeyPaths = StrPath | Iterable[StrPath]


def trust_folder() -> Path:
    return config_folder() / "trust"


def trusted_keys(
    named: KeyPaths | None, *, subject: Path | None = None, own_key: Path | None = None
) -> list[PublicKey]:
    """The keys that are named, else those of KBUILD_TRUST, else the trust folder's and `own_key`.

    An empty list names no key, and so trusts none. No key may lie inside `subject`.
    """
    if named is None:
        named = [path for path in os.environ.get(TRUST_VARIABLE, "").split(os.pathsep) if path]
        # A service's account may be shut out of its home folder, which Path.exists would raise.
        usual = (trust_folder(), own_key)
        named = named or [path for path in usual if path and os.access(path, os.F_OK)]
    paths = [named] if isinstance(named, str | os.PathLike) else named
    files = [file for path in paths for file in _key_files(os.fspath(path))]
    for file in files:
        if subject and lies_inside(file, subject):
            raise BadSignature(
                f"{file} lies inside what is being verified, so it proves nothing; "
                "get the publisher's key another way"
            )
    return [key for file in files for key in keys.load_public_keys(file)]


def named_signers(paths: Sequence[str | Path]) -> list[SigningKey]:
    """The keys that are named, else that of KBUILD_SIGNING_KEY, else none."""
    return [key if isinstance(key, SigningKey) else key.unlock() for key in _named(paths)]


def public_half(path: str | Path | None) -> PublicKey | None:
    """Of the key that `named_signers` would give. A token seldom needs its PIN for this."""
    return next((key.public for key in _named([] if path is None else [path])), None)


def choose_signer(path: str | Path | None) -> tuple[SigningKey, str | None]:
    """The key that is named, else the development key with a notice for the user."""
    for signer in named_signers([] if path is None else [path]):
        return signer, None
    signer, created = development_key()
    action = "made and trusted" if created else "using"
    return signer, (
        f"no key given: {action} this machine's {signer.public} ({_development_key_file()}); "
        "sign releases with --key"
    )


def development_key() -> tuple[SigningKey, bool]:
    """This user's local key, trusted on this machine, and whether this call made it."""
    private, public = _development_key_file(), trust_folder() / "development.pub.pem"
    created = not private.exists() and create_file(
        private, keys.generate_private_pem(development=True), mode=0o600
    )
    signer = keys.load_signing_key(private)
    if not public.exists() or public.read_bytes() != signer.public_pem:
        with replacing_file(public) as file:
            file.write(signer.public_pem)
    return signer, created


def _named(paths: Sequence[str | Path]) -> "list[SigningKey | StoredKey]":
    if paths:
        return [_open(os.fspath(path)) for path in paths]
    setting = os.environ.get(SIGNING_KEY_VARIABLE)
    if not setting:
        return []
    # CI systems hand over a secret as text; taking it so keeps the key off the runner's disk.
    if "-----BEGIN" in setting:
        return [keys.parse_signing_key(os.fsencode(setting), SIGNING_KEY_VARIABLE)]
    return [_open(setting)]


def _open(name: str) -> "SigningKey | StoredKey":
    if keys.is_in_a_store(name):
        from kbuild.trust.stores import StoredKey  # which imports each store's library

        return StoredKey(name)
    if name.startswith(_FILE_URI) and not os.access(name, os.F_OK):
        folder = os.environ.get("CRYPTO_SIGNER_PATH_PREFIX", "")
        return keys.load_signing_key(Path(folder, name.removeprefix(_FILE_URI)))
    return keys.load_signing_key(name)


def _development_key_file() -> Path:
    return config_folder() / "development-key.pem"


def _key_files(name: str) -> list[Path]:
    if not name:  # an unset shell variable must not stand for every key in the current folder
        raise InvalidUsage("the path of a trusted key is empty")
    path = keys.key_path(name)
    if not path.is_dir():
        return [path]
    found = sorted(path.glob("*.pem"))
    return [file for file in found if not (file.name.startswith(_COMPANIONS) or file.is_dir())]
