"""A wheel is verified from the outside in: its own envelope, then the bundle in it."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kbuild.bundle.layout import PACKAGED_BUNDLE
from kbuild.bundle.wheels.files import open_wheel
from kbuild.bundle.wheels.integrity import (
    authenticate_wheel,
    is_release,
    member_errors,
    name_errors,
)
from kbuild.resolver.request import Request
from kbuild.resolver.resolve import Resolution, resolve, resolve_no_units
from kbuild.resolver.verified import SignedAs
from kbuild.trust.keys import PublicKey


def resolve_wheel(path: Path, trusted: Sequence[PublicKey], request: Request) -> Resolution:
    """A wheel that carries no bundle is a bundle of no units, under the wheel's own name."""
    with open_wheel(path) as wheel:
        signer, statement = authenticate_wheel(wheel, trusted)
        identity = SignedAs(statement.product, signer)
        if errors := member_errors(wheel, statement) or name_errors(path, statement.product):
            return Resolution(identity, tuple(errors))
        if request.release and is_release(statement.product, *request.release):
            request = replace(request, release=None)
        if package := wheel.package:
            inner = resolve(wheel.files.under(f"{package}/{PACKAGED_BUNDLE}"), trusted, request)
            return replace(inner, identity=replace(inner.identity, wheel=statement.product))
    return resolve_no_units(identity, request)
