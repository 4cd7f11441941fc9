"""Nothing wrong gets through: each fault is refused by name, and no unit is ever linked."""

import ctypes
import random

import pytest

import kbuild
from tests.resolver.bundle_faults import BUNDLE_FAULTS
from tests.resolver.wheel_faults import WHEEL_FAULTS
from tests.support.bundles import make_library, make_recipe, read_members
from tests.support.faults import LISTED, Scene

FAULTS = [
    pytest.param(subject, fault, id=f"{subject}: {name}")
    for subject, table in (("bundle", BUNDLE_FAULTS), ("wheel", WHEEL_FAULTS))
    for name, fault in table.items()
]


@pytest.fixture
def scene(bundle, wheel, key, other_key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_recipe(tmp_path / "recipe.toml", alpha={}, beta={})
    return Scene(bundle, wheel, key, other_key)


@pytest.mark.slow
@pytest.mark.parametrize(("subject", "fault"), FAULTS)
def test_a_fault_is_refused_by_name_and_nothing_is_linked(subject, fault, scene, tripwire):
    fault.spoil(scene)
    asked = {"trust": scene.key.public} | fault.asked

    with pytest.raises(kbuild.KbuildError) as refusal:
        kbuild.load(kbuild.verify(getattr(scene, subject), **asked))

    assert (refusal.value.kind, refusal.value.exit_status) == (fault.kind, 1)
    assert fault.says in str(refusal.value)
    assert not tripwire.exists()


@pytest.mark.parametrize("subject", ["bundle", "wheel"])
def test_with_no_fault_the_same_steps_link(subject, scene, tripwire):
    verified = kbuild.verify(getattr(scene, subject), trust=scene.key.public, recipe="recipe.toml")
    assert not tripwire.exists()
    kbuild.load(verified)
    assert tripwire.exists()


@pytest.mark.parametrize("in_place", [True, False], ids=["overwritten", "replaced"])
def test_a_file_swapped_between_verify_and_load_is_not_what_runs(bundle, key, in_place):
    verified = kbuild.verify(bundle, trust=key.public)
    impostor = make_library("alpha", [], source="int alpha_run(void) { return 13; }")
    if not in_place:
        (bundle / "libalpha.so").unlink()
    (bundle / "libalpha.so").write_bytes(impostor)

    address = kbuild.load(verified).address("alpha_run")

    assert ctypes.CFUNCTYPE(ctypes.c_int)(address)() == 42
    with pytest.raises(kbuild.ArtifactMismatch):
        kbuild.verify(bundle, trust=key.public)


def test_the_table_spoils_every_file_of_a_bundle(bundle):
    held = {str(path.relative_to(bundle)) for path in bundle.rglob("*") if path.is_file()}
    assert held == {*LISTED, "attestation.json"}


def mutations(data, count):
    chance = random.Random(7)
    for _ in range(count):
        place = chance.randrange(len(data))
        yield data[:place] + bytes([data[place] ^ chance.randrange(1, 256)]) + data[place + 1 :]


def test_a_mutated_attestation_is_refused_or_says_the_same(bundle, key):
    genuine, path = kbuild.verify(bundle, trust=key.public), bundle / "attestation.json"
    refused = 0
    for mutant in mutations(path.read_bytes(), 150):
        path.write_bytes(mutant)
        try:
            assert kbuild.verify(bundle, trust=key.public).inputs_digest == genuine.inputs_digest
        except kbuild.BadSignature:
            refused += 1
    assert refused > 140


@pytest.mark.slow
def test_a_mutated_wheel_is_refused_or_holds_the_same_members(wheel, key):
    genuine, refused = read_members(wheel), 0
    for mutant in mutations(wheel.read_bytes(), 200):
        wheel.write_bytes(mutant)
        try:
            kbuild.verify(wheel, trust=key.public)
        except kbuild.KbuildError:
            refused += 1
        else:
            assert read_members(wheel) == genuine
    assert refused > 150
