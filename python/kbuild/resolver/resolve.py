"""The checks in their order: signature, files, manifests, pins, coverage, targets, records.

Nothing here knows where the files lie. No manifest or binary is parsed before the signature and
its own digest hold.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from msgspec import Struct

from kbuild.bundle.integrity import check_product, check_unit, read_listed
from kbuild.errors import KbuildError, Unchecked
from kbuild.files.sets import FileSet
from kbuild.resolver.coverage import check_coverage, requirements, surplus_units
from kbuild.resolver.request import Request, check_pins
from kbuild.resolver.targets import target_refusals, target_warnings
from kbuild.resolver.verified import _SEAL, SignedAs, VerifiedBundle, VerifiedUnit
from kbuild.trust.envelope import read_envelope
from kbuild.trust.keys import PublicKey
from kbuild.trust.statement import ATTESTATION, Statement, decode_statement

# Each unit's first failure, in the order in which they were found.
_Failures = dict[str, KbuildError]


class Resolution(Struct, frozen=True):
    """How it went after the signature held. A bad signature is raised instead."""

    identity: SignedAs
    errors: tuple[KbuildError, ...] = ()
    verified: VerifiedBundle | None = None

    def require(self) -> VerifiedBundle:
        if self.verified is None:
            raise self.errors[0]
        return self.verified


def resolve(files: FileSet, trusted: Sequence[PublicKey], request: Request) -> Resolution:
    envelope = read_envelope(files, ATTESTATION, "the bundle")
    signer = envelope.signer(trusted, "the bundle")
    statement = decode_statement(envelope.payload, "bundle")
    identity = SignedAs(statement.product, signer, checks=statement.checks)
    try:
        held, errors = read_listed(files, statement)
        if errors:
            return Resolution(identity, tuple(errors))
        units, failures = _check_units(held, statement)
    except KbuildError as error:
        return Resolution(identity, (error,))
    return _meet(request, identity, units, failures)


def resolve_no_units(identity: SignedAs, request: Request) -> Resolution:
    return _meet(request, identity, [], {})


def _check_units(
    files: Mapping[str, bytes], statement: Statement
) -> tuple[list[VerifiedUnit], _Failures]:
    units: list[VerifiedUnit] = []
    failures: _Failures = {}
    for name in statement.product.units:
        with _noting_failure(failures, name):
            units.append(check_unit(name, files, statement))
    if not failures:
        check_product(statement.product, [unit.manifest for unit in units])
    return units, failures


def _meet(
    request: Request, identity: SignedAs, units: Sequence[VerifiedUnit], failures: _Failures
) -> Resolution:
    try:
        check_pins(identity.product, request)
    except KbuildError as error:
        return Resolution(identity, (*failures.values(), error))

    by_name = {unit.name: unit for unit in units}
    manifests = {unit.manifest.operator: unit.manifest for unit in units}
    covered = []
    for required in requirements(request, manifests):
        with _noting_failure(failures, required.unit):
            check_coverage(required, manifests.get(required.operator))
            covered.append(by_name[required.unit])
    for name, surplus in surplus_units(request, manifests):
        failures.setdefault(name, surplus)
    refusals: list[KbuildError] = []
    warnings: list[str] = []
    for unit in covered:
        with _noting_failure(failures, unit.name):
            refusals += target_refusals(unit, request)
            if not failures and not refusals:
                warnings += target_warnings(unit, request)
        if request.checked and unit.has_gpu_code and not identity.check_of(unit):
            refusals.append(Unchecked(unit.name))

    if failures or refusals:
        return Resolution(identity, (*failures.values(), *refusals))
    verified = VerifiedBundle(identity, covered, warnings, seal=_SEAL)
    return Resolution(identity, verified=verified)


@contextmanager
def _noting_failure(failures: _Failures, unit: str) -> Iterator[None]:
    try:
        yield
    except KbuildError as error:
        failures.setdefault(unit, error)
