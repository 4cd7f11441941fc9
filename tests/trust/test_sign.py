"""`kbuild sign`: unsigned builds, and the rotation of keys."""

import subprocess
import sys

import pytest

import kbuild
from tests.support.bundles import edit_manifest, read_members, sign_as_it_is, write_members
from tests.support.faults import DIST_INFO, MODULE, RECORD, flipped

both = pytest.mark.parametrize("subject", ["bundle", "wheel"])


def repacked(wheel, change):
    """As a packaging tool leaves it: other members, and a RECORD to match."""
    script = (
        "import sys; from pathlib import Path; from auditwheel.wheeltools import InWheel\n"
        "wheel = Path(sys.argv[1])\n"
        "with InWheel(wheel, wheel) as root:\n"
        "    (root / sys.argv[2]).write_text(sys.argv[3])"
    )
    subprocess.run([sys.executable, "-c", script, wheel, *change], check=True)


def test_signing_later_gives_the_bytes_of_signing_at_once(cli, bundle, key):
    at_once = (bundle / "attestation.json").read_bytes()
    (bundle / "attestation.json").write_bytes(at_once[: at_once.index(b"[")] + b"[]}")
    assert cli("verify", bundle, "--trust", key.public, "--json").kinds == ["BadSignature"]
    assert cli("sign", bundle, "--key", key.private).status == 0
    assert (bundle / "attestation.json").read_bytes() == at_once


@both
def test_keys_rotate(cli, key, other_key, request, subject):
    path, old, new = request.getfixturevalue(subject), key, other_key

    def accepted_by():
        fleets = {"old": [old.public], "new": [new.public], "both": [old.public, new.public]}
        flags = {name: [f"--trust={pem}" for pem in pems] for name, pems in fleets.items()}
        return {name for name in fleets if cli("verify", path, *flags[name]).status == 0}

    assert accepted_by() == {"old", "both"}
    cli("sign", path, "--key", old.private, "--key", new.private)
    assert accepted_by() == {"old", "new", "both"}
    cli("sign", path, "--key", new.private, "--trust", old.public)
    assert accepted_by() == {"new", "both"}


def test_one_file_may_hold_several_trusted_keys(bundle, key, other_key, tmp_path):
    (tmp_path / "ring.pem").write_bytes(other_key.public.read_bytes() + key.public.read_bytes())
    assert kbuild.verify(bundle, trust=tmp_path / "ring.pem").signer == key.signer.public


@both
def test_with_trust_only_what_that_key_signed_is_signed(cli, key, other_key, request, subject):
    path = request.getfixturevalue(subject)
    flags = ("--key", other_key.private, "--trust", other_key.public, "--json")
    assert cli("sign", path, *flags).kinds == ["BadSignature"]
    assert kbuild.verify(path, trust=key.public).name == "demo"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda bundle: edit_manifest(bundle, None, exports=["alpha_run", "more"]),
        lambda bundle: (bundle / "libbeta.so").write_bytes(b""),
        lambda bundle: (bundle / "notes.txt").touch(),
    ],
    ids=["a lying manifest", "a changed library", "a surplus file"],
)
def test_a_wrong_bundle_is_not_signed(cli, bundle, key, spoil):
    sign_as_it_is(bundle, None)
    spoil(bundle)
    before = (bundle / "attestation.json").read_bytes()
    assert cli("sign", bundle, "--key", key.private, "--json").kinds == ["ArtifactMismatch"]
    assert (bundle / "attestation.json").read_bytes() == before


@pytest.mark.parametrize(
    "edit",
    [
        lambda held: held | {MODULE: flipped(held[MODULE])},
        lambda held: held | {"start.pth": b""},
        lambda held: {name: data for name, data in held.items() if name != MODULE},
        lambda held: {name: data for name, data in held.items() if name != RECORD},
    ],
    ids=["edited", "added", "removed", "no RECORD"],
)
def test_a_wheel_that_differs_from_its_record_is_not_signed(cli, wheel, key, edit):
    before = write_members(wheel, edit(read_members(wheel)).items()).read_bytes()
    assert cli("sign", wheel, "--key", key.private, "--json").kinds == ["ArtifactMismatch"]
    assert wheel.read_bytes() == before


@pytest.mark.slow
def test_a_wheel_that_auditwheel_rewrote_can_be_signed_again(cli, wheel, key):
    repacked(wheel, (f"{DIST_INFO}/note", "text"))
    assert cli("verify", wheel, "--trust", key.public).status == 1
    assert cli("sign", wheel, "--key", key.private).status == 0
    assert cli("verify", wheel, "--trust", key.public).status == 0


@pytest.mark.slow
def test_a_wheel_with_a_private_key_in_it_is_not_signed(cli, wheel, key):
    repacked(wheel, ("demo_kernels/key.pem", key.private.read_text()))
    assert "holds a private key" in cli("sign", wheel, "--key", key.private).stderr
    assert [path.name for path in wheel.parent.iterdir()] == [wheel.name]


def test_sign_never_falls_back_to_the_development_key(cli, bundle):
    outcome = cli("sign", bundle)
    assert (outcome.status, "--key" in outcome.stderr) == (2, True)


def test_a_wheel_that_is_named_as_another_release_is_not_signed(cli, wheel, key):
    renamed = wheel.rename(wheel.with_name(wheel.name.replace("1.0", "2.0", 1)))
    assert cli("sign", renamed, "--key", key.private, "--json").kinds == ["ArtifactMismatch"]
