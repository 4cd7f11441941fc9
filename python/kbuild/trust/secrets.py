"""The variables by which a program could sign, which no compiler or checked code is given."""

import os
from collections.abc import Mapping

from kbuild.locations import StrPath

SIGNING_KEY_VARIABLE = "KBUILD_SIGNING_KEY"
PIN_VARIABLE = "KBUILD_SIGNING_PIN"

# How the names start that each store's library takes its credentials from.
CREDENTIALS = {
    "awskms": ("AWS_",),
    "azurekms": ("AZURE_", "IDENTITY_", "MSI_"),
    "gcpkms": ("GOOGLE_",),
    "hv": ("VAULT_",),
}

_named_keys: set[str] = set()


def withhold_credentials_of(key: StrPath) -> None:
    """From now on. Those of other stores stay, since sccache may keep its cache in a bucket."""
    _named_keys.add(os.fspath(key))


def without_secrets(environment: Mapping[str, str]) -> dict[str, str]:
    keys = (*_named_keys, environment.get(SIGNING_KEY_VARIABLE, ""))
    schemes = (key.partition(":")[0].lower() for key in keys)
    credentials = (start for scheme in schemes for start in CREDENTIALS.get(scheme, ()))
    withheld = (SIGNING_KEY_VARIABLE, PIN_VARIABLE, *credentials)
    return {name: value for name, value in environment.items() if not name.startswith(withheld)}
