"""Keys that cannot be copied: in a token or a key service, named by securesystemslib's URIs."""

import getpass
import os
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote_plus

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.exceptions import UnsupportedLibraryError
from securesystemslib.signer import (  # type: ignore[attr-defined]
    SIGNER_FOR_URI_SCHEME,
    Signer,
    SSlibKey,
)

from kbuild.errors import UnreadableInput
from kbuild.trust.keys import PublicKey, SigningKey, public_key
from kbuild.trust.secrets import PIN_VARIABLE, withhold_credentials_of

_Result = TypeVar("_Result")


class _Store(NamedTuple):
    extra: str
    form: str
    # Its groups are the arguments of the signer's `import_`. It leaves no room for a secret.
    pattern: str


_STORES = {
    "hsm": _Store("hsm", "hsm:[ID][?label=LABEL]", r"([0-9]{1,80})?(?:\?label=([^?&;=#]+))?"),
    "awskms": _Store("awskms", "awskms:KEY", r"([\w:/-]+)"),
    "gcpkms": _Store("gcpkms", "gcpkms:projects/.../cryptoKeyVersions/N", r"(projects/[\w.:/-]+)"),
    "azurekms": _Store(
        "azurekms",
        "azurekms://VAULT.vault.azure.net/keys/NAME/VERSION",
        r"//([\w-]+)\.vault\.azure\.net/keys/([\w-]+)/\w+",
    ),
    "hv": _Store("vault", "hv:NAME/VERSION", r"([\w.-]+)/[0-9]+"),
}
_NOT_FOR_KBUILD = {
    "gnupg": "OpenPGP signatures are not read here; use an Ed25519 or ECDSA P-256 key",
    "tkey": "a TKey signs with ML-DSA; use an Ed25519 or ECDSA P-256 key",
    "pkcs11": f"name a token's key as {_STORES['hsm'].form}, with its PIN in {PIN_VARIABLE}",
}
# PKCS #11 errors have no text.
_TOKEN_ERRORS = {
    "PinIncorrect": "the PIN is wrong",
    "PinLenRange": "the PIN is wrong",
    "PinLocked": "the token has locked its PIN",
}


class StoredKey:
    def __init__(self, uri: str) -> None:
        scheme, _, rest = uri.partition(":")
        self._scheme = scheme.lower()
        # Until it has matched, the URI stays out of messages.
        if reason := _NOT_FOR_KBUILD.get(self._scheme):
            raise UnreadableInput("the key", reason)
        self._store = _STORES[self._scheme]
        if not (match := re.fullmatch(self._store.pattern, rest)):
            reason = f"its URI must have the form {self._store.form}, and hold no PIN or password"
            raise UnreadableInput("the key", reason)
        withhold_credentials_of(uri)
        self._uri, self._pin = f"{self._scheme}:{rest}", ""
        self._described = self._asking(lambda: self._import(*match.groups()))

    @property
    def public(self) -> PublicKey:
        text: str = self._described.keyval["public"]
        if self._described.keytype == "ed25519":
            return public_key(Ed25519PublicKey.from_public_bytes(bytes.fromhex(text)), self._uri)
        return public_key(load_pem_public_key(text.encode()), self._uri)

    def unlock(self) -> SigningKey:
        public = self.public
        signer = self._asking(
            lambda: Signer.from_priv_key_uri(self._uri, self._described, self._secret)
        )

        def sign(message: bytes) -> bytes:
            signature = bytes.fromhex(self._asking(lambda: signer.sign(message)).signature)
            if not public.made(signature, message):
                reason = "it signs with another key than the public one that it gives"
                raise UnreadableInput(self._uri, f"{reason}; name the key's latest version")
            return signature

        sign(b"kbuild: a trial")  # so that a wrong PIN is told before a build, and not after it
        return SigningKey(public, sign)

    def _import(self, *parts: Any) -> SSlibKey:
        if self._scheme == "hsm":
            number, label = parts
            parts = (number and int(number), label and unquote_plus(label), self._secret)
        signer: Any = SIGNER_FOR_URI_SCHEME[self._scheme]
        described: SSlibKey = signer.import_(*parts)[1]
        return described

    def _secret(self, _name: str) -> str:
        self._pin = self._pin or os.environ.get(PIN_VARIABLE, "").rstrip("\r\n")
        if not self._pin and sys.stdin and sys.stdin.isatty():
            self._pin = getpass.getpass(f"PIN of {self._uri}: ")
        if not self._pin:
            raise ValueError(f"it needs a PIN; set {PIN_VARIABLE}")
        return self._pin

    def _asking(self, question: Callable[[], _Result]) -> _Result:
        try:
            return question()
        except UnsupportedLibraryError:
            wanted = f"securesystemslib[{self._store.extra}]"
            reason = f"its library is not installed; `pip install '{wanted}'`"
        except Exception as error:  # each store's library has its own
            kind = type(error).__name__
            told = str(error).replace(self._pin, "...") if self._pin else str(error)
            reason = _TOKEN_ERRORS.get(kind) or told or kind
        # Raised out here, so that no chained error can hold the PIN.
        raise UnreadableInput(self._uri, reason)
