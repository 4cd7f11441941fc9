"""Ed25519 and ECDSA P-256 keys in PEM. Nothing here puts a private key into a message or a repr."""

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from securesystemslib.formats import encode_canonical

from kbuild.errors import UnreadableInput
from kbuild.locations import expand_home

MAX_KEY_FILE_BYTES = 1 << 20

# PEM readers pass over text before a block, so the mark travels with the key.
_DEVELOPMENT_MARK = b"# kbuild development key\n"
_PUBLIC_BLOCK = re.compile(
    rb"(# kbuild development key\s+)?(-----BEGIN PUBLIC KEY-----[^-]*-----END PUBLIC KEY-----)"
)
_PRIVATE_BLOCK = re.compile(rb"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s+[A-Za-z0-9+/]{32}")
# A private key pasted where a path belongs: as PEM, as its body alone, or base64-encoded again.
_PASTED_SECRET = re.compile(
    r"PRIVATE KEY|MC4CAQAw|MIGHAgEAMBMG|MHcCAQEE|LS0tLS1CRUdJTi|IyBrYnVpbGQg"
)
_STORE_URI = re.compile(r"(hsm|awskms|gcpkms|azurekms|hv|gnupg|tkey|pkcs11):", re.IGNORECASE)


@dataclass(frozen=True)
class PublicKey:
    key_id: str
    development: bool
    pem: bytes = field(repr=False)
    verifier: Ed25519PublicKey | ec.EllipticCurvePublicKey = field(repr=False, compare=False)

    @property
    def facts(self) -> dict[str, object]:
        return {"key_id": self.key_id, "development": self.development}

    def made(self, signature: bytes, message: bytes) -> bool:
        try:
            if isinstance(self.verifier, Ed25519PublicKey):
                self.verifier.verify(signature, message)
            else:
                self.verifier.verify(signature, message, ec.ECDSA(SHA256()))
        except InvalidSignature:
            return False
        return True

    def __str__(self) -> str:
        return f"{'development key' if self.development else 'key'} {self.key_id[:16]}"


@dataclass(frozen=True)
class SigningKey:
    public: PublicKey
    sign: Callable[[bytes], bytes] = field(repr=False, compare=False)

    @property
    def public_pem(self) -> bytes:
        return self.public.pem


def generate_private_pem(*, development: bool = False) -> bytes:
    pem = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return _DEVELOPMENT_MARK + pem if development else pem


def load_signing_key(path: str | Path) -> SigningKey:
    return parse_signing_key(_read(path), str(path))


def load_public_keys(path: str | Path) -> list[PublicKey]:
    return parse_public_keys(_read(path), str(path))


def parse_signing_key(pem: bytes, source: str) -> SigningKey:
    try:
        private = serialization.load_pem_private_key(pem, password=None)
    except TypeError:
        reason = "the key has a passphrase; decrypt it with `openssl pkey`"
    except (ValueError, UnsupportedAlgorithm):
        reason = "it holds no private key in PEM form, as UTF-8 text; `kbuild keygen` makes one"
        if _PUBLIC_BLOCK.search(pem):
            reason = "this is a public key; signing needs the private one"
    else:
        public = public_key(private.public_key(), source, _DEVELOPMENT_MARK.strip() in pem)
        if isinstance(private, Ed25519PrivateKey):
            return SigningKey(public, private.sign)
        assert isinstance(private, ec.EllipticCurvePrivateKey)
        # By RFC 6979, so that the same inputs and key still give the same bytes.
        scheme = ec.ECDSA(SHA256(), deterministic_signing=True)
        return SigningKey(public, lambda message: private.sign(message, scheme))
    # Raised out here, so that no chained error can quote the file.
    raise UnreadableInput(source, reason)


def parse_public_keys(pem: bytes, source: str) -> list[PublicKey]:
    if holds_private_key(pem):
        raise UnreadableInput(
            source, "this is a private key; trust its public half (`kbuild pubkey`)"
        )
    keys = []
    for mark, block in _PUBLIC_BLOCK.findall(pem):
        try:
            key = serialization.load_pem_public_key(block)
        except (ValueError, UnsupportedAlgorithm) as error:
            raise UnreadableInput(source, "a public key in it is damaged") from error
        keys.append(public_key(key, source, development=bool(mark)))
    if not keys:
        raise UnreadableInput(source, "it holds no public key in PEM form (ASCII or UTF-8 text)")
    return keys


def holds_private_key(data: bytes) -> bool:
    return bool(_PRIVATE_BLOCK.search(data))


def is_in_a_store(name: str | Path) -> bool:
    """Whether it is the URI of a token or a service. A file of that very name comes first."""
    return bool(_STORE_URI.match(os.fspath(name))) and not os.access(name, os.F_OK)


def key_path(path: str | Path) -> Path:
    """Keeps a key that was given in place of a path out of the message about a missing file."""
    if _PASTED_SECRET.search(str(path)):
        raise UnreadableInput("the key", "a private key was given where a file's path belongs")
    if is_in_a_store(path):
        raise UnreadableInput("the key", "a URI cannot be trusted; `kbuild pubkey` makes its file")
    return expand_home(path)


def public_key(key: object, source: str, development: bool = False) -> PublicKey:
    is_p256 = isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, ec.SECP256R1)
    if not (is_p256 or isinstance(key, Ed25519PublicKey)):
        reason = "it is not an Ed25519 key or an ECDSA P-256 key; `kbuild keygen` makes one"
        raise UnreadableInput(source, reason)
    assert isinstance(key, Ed25519PublicKey | ec.EllipticCurvePublicKey)
    pem = key.public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    if isinstance(key, Ed25519PublicKey):
        key_id = _key_id("ed25519", "ed25519", key.public_bytes_raw().hex())
    else:
        key_id = _key_id("ecdsa", "ecdsa-sha2-nistp256", pem.decode())
    return PublicKey(key_id, development, _DEVELOPMENT_MARK * development + pem, key)


def _key_id(kind: str, scheme: str, value: str) -> str:
    """securesystemslib's, whose signers would bring every store's library into each `verify`."""
    described = encode_canonical({"keytype": kind, "scheme": scheme, "keyval": {"public": value}})
    return hashlib.sha256(str(described).encode()).hexdigest()


def _read(path: str | Path) -> bytes:
    try:
        with key_path(path).open("rb") as file:
            pem = file.read(MAX_KEY_FILE_BYTES + 1)
    except OSError as error:
        raise UnreadableInput(str(path), error.strerror or str(error)) from error
    if len(pem) > MAX_KEY_FILE_BYTES:
        raise UnreadableInput(str(path), f"a key file has at most {MAX_KEY_FILE_BYTES} bytes")
    return pem
