"""Signs a finished wheel: the bundle in it, then all of its members."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from kbuild.bundle.layout import PACKAGED_BUNDLE
from kbuild.bundle.reader import read_bundle
from kbuild.bundle.wheels.files import (
    check_against_record,
    open_wheel,
    write_wheel,
)
from kbuild.bundle.wheels.integrity import authenticate_wheel, member_errors, name_errors
from kbuild.packaging.wheel_bundle import with_bundle
from kbuild.trust.keys import PublicKey, SigningKey
from kbuild.trust.statement import Product


def sign_wheel(
    path: Path,
    *signers: SigningKey,
    trusted: Sequence[PublicKey] | None = None,
) -> Product:
    """Sign in place, and return what was signed: the wheel's bundle, or else the wheel.

    With `trusted`, the wheel must already be signed by one of those keys. Without, it need only
    agree with its RECORD, so that a wheel which auditwheel has rewritten can be signed again.
    """
    with open_wheel(path) as wheel:
        if trusted is None:
            check_against_record(wheel)
        else:
            for error in member_errors(wheel, authenticate_wheel(wheel, trusted)[1]):
                raise error
        product = Product(wheel.name, wheel.version)
        for error in name_errors(path, product):
            raise error
        if package := wheel.package:
            files = wheel.files.under(f"{package}/{PACKAGED_BUNDLE}")
            bundle = read_bundle(files, "the wheel's bundle")
            bundle = replace(bundle, envelope=bundle.envelope.signed(()))
            wheel, product = with_bundle(wheel, package, bundle, signers), bundle.statement.product
        write_wheel(path.resolve(), wheel, signers)
    return product
