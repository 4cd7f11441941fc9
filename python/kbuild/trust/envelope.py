"""DSSE envelopes around in-toto statements."""

import base64
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

import msgspec

from kbuild.errors import BadSignature, InvalidArtifact
from kbuild.files.sets import FileSet
from kbuild.trust.keys import PublicKey, SigningKey

MAX_ATTESTATION_BYTES = 32 << 20

PAYLOAD_TYPE = "application/vnd.in-toto+json"
MAX_SIGNATURES = 64

_TOO_LARGE = f"it is larger than the limit of {MAX_ATTESTATION_BYTES >> 20} MiB"
_TOO_MANY = f"it has more signatures than the limit of {MAX_SIGNATURES}"

_Bytes = TypeVar("_Bytes", bytes, str)


class _Signature(msgspec.Struct, Generic[_Bytes], frozen=True, kw_only=True, omit_defaults=True):
    keyid: str | None = None  # a hint that nothing vouches for, so it decides only a message
    sig: _Bytes


class _Written(msgspec.Struct, frozen=True, rename="camel"):
    """An envelope with its base64 as text, since msgspec reads only one of DSSE's two alphabets."""

    payload: str
    payload_type: str
    signatures: tuple[_Signature[str], ...] = ()


class Envelope(msgspec.Struct, frozen=True, rename="camel"):
    """The payload is anybody's word until `signer` has returned."""

    payload: bytes
    payload_type: str
    signatures: tuple[_Signature[bytes], ...] = ()

    def signed(self, signers: Iterable[SigningKey], *, keep: bool = False) -> "Envelope":
        """With these keys' signatures in place of the earlier ones, or beside them."""
        message = self._message()
        signatures = list({each.sig: each for each in self.signatures}.values()) if keep else []
        for key in signers:
            # A key that signs again replaces its own signature, which a token never repeats.
            signatures = [each for each in signatures if not key.public.made(each.sig, message)]
            signatures.append(_Signature(keyid=key.public.key_id, sig=key.sign(message)))
        if len(signatures) > MAX_SIGNATURES:
            raise InvalidArtifact("the attestation", _TOO_MANY)
        signatures.sort(key=lambda each: each.keyid or "")
        return Envelope(self.payload, self.payload_type, tuple(signatures))

    def signer(self, trusted: Sequence[PublicKey], subject: str) -> PublicKey:
        """A trusted key that signed the payload; a release key before a development key."""
        if not self.signatures:
            raise BadSignature(f"{subject} is unsigned; sign it with `kbuild sign --key KEY`")
        message = self._message()
        for key in sorted(trusted, key=lambda key: key.development):
            if any(key.made(each.sig, message) for each in self.signatures):
                return key
        hints = [each.keyid for each in self.signatures]
        if claimed := [key for key in trusted if key.key_id in hints]:
            raise BadSignature(
                f"the signature of {claimed[0]} on {subject} is wrong: its attestation was "
                "changed after signing; fetch or build it again"
            )
        signers = ", ".join(f"key {hint[:16]}" if hint else "an unnamed key" for hint in hints)
        accepted = ", ".join(map(str, trusted)) or "none"
        raise BadSignature(
            f"{subject} is signed by {signers}, which is not trusted (trusted: {accepted}); "
            "name the publisher's public key with --trust or KBUILD_TRUST"
        )

    def is_signed_only_by(self, keys: Sequence[PublicKey]) -> bool:
        message = self._message()
        return all(any(key.made(each.sig, message) for key in keys) for each in self.signatures)

    def encode(self) -> bytes:
        data = msgspec.json.format(msgspec.json.encode(self)) + b"\n"
        if len(data) > MAX_ATTESTATION_BYTES:
            raise InvalidArtifact("the attestation", _TOO_LARGE)
        return data

    def _message(self) -> bytes:
        kind = self.payload_type.encode()
        return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(self.payload), self.payload)


def seal(payload: bytes, signers: Iterable[SigningKey]) -> bytes:
    """An attestation file. With no signer it still lists the files, for `sign` and `merge`."""
    return Envelope(payload, PAYLOAD_TYPE).signed(signers).encode()


def read_envelope(files: FileSet, name: str, subject: str) -> Envelope:
    if name not in files.sizes:
        raise BadSignature(f"{subject} has no {name}, so nothing in it is signed")
    if files.sizes[name] > MAX_ATTESTATION_BYTES:
        raise BadSignature(f"{name}: {_TOO_LARGE}")
    return _decode(files.read(name), subject)


def _decode(data: bytes, subject: str) -> Envelope:
    try:
        written = msgspec.json.decode(data, type=_Written)
        if len(written.signatures) > MAX_SIGNATURES:
            raise BadSignature(f"the attestation of {subject}: {_TOO_MANY}")
        signatures = (
            _Signature(keyid=each.keyid, sig=_from_base64(each.sig)) for each in written.signatures
        )
        envelope = Envelope(_from_base64(written.payload), written.payload_type, tuple(signatures))
    except (ValueError, RecursionError) as error:
        raise BadSignature(
            f"the attestation of {subject} is no DSSE envelope ({error}); fetch or build it again"
        ) from error
    if envelope.payload_type != PAYLOAD_TYPE:
        raise BadSignature(
            f"the signature of {subject} is over {envelope.payload_type[:80]!r}, "
            f"not {PAYLOAD_TYPE}, so it vouches for no files"
        )
    return envelope


def _from_base64(text: str) -> bytes:
    """Standard or URL-safe. Encoders of the latter often leave the padding out."""
    padded = text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4)
    return base64.b64decode(padded, validate=True)
