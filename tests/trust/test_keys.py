"""Keys: making them, reading them as people save them, whom they trust, and keeping them secret."""

import base64
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from securesystemslib.signer import SSlibKey

import kbuild
from kbuild.errors import UnreadableInput
from kbuild.trust.choice import choose_signer, development_key, trust_folder
from kbuild.trust.keys import load_signing_key
from tests.support.bundles import Key, make_bundle, read_members
from tests.support.programs import run


def openssl(*arguments):
    return subprocess.run(["openssl", *map(str, arguments)], capture_output=True).returncode


def secret_of(key):
    return key.private.read_text().splitlines()[1]


def test_keygen_makes_a_private_pair_that_signs_and_verifies(cli, bundle, tmp_path):
    private = tmp_path / "new" / "release.pem"
    made = cli("keygen", "--out", private, "--json").json

    assert private.stat().st_mode & 0o777 == 0o600
    assert sorted(private.parent.iterdir()) == [private, private.with_name("release.pub.pem")]
    assert cli("sign", bundle, "--key", private).status == 0
    assert kbuild.verify(bundle, trust=made["public_key"]).signer.key_id == made["key_id"]


@pytest.mark.parametrize("taken", ["k.pem", "k.pub.pem"])
def test_keygen_overwrites_nothing(cli, tmp_path, taken):
    (tmp_path / taken).write_text("precious")
    assert cli("keygen", "--out", tmp_path / "k.pem").status == 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {taken: "precious"}


def test_openssl_accepts_our_signature_and_no_other_bytes(bundle, key, tmp_path):
    envelope = json.loads((bundle / "attestation.json").read_bytes())
    kind, payload = envelope["payloadType"].encode(), base64.b64decode(envelope["payload"])
    signed = b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)
    (tmp_path / "sig").write_bytes(base64.b64decode(envelope["signatures"][0]["sig"]))

    def accepted(message):
        (tmp_path / "message").write_bytes(message)
        files = ("-inkey", key.public, "-in", tmp_path / "message", "-sigfile", tmp_path / "sig")
        return openssl("pkeyutl", "-verify", "-rawin", "-pubin", *files) == 0

    assert accepted(signed)
    assert not accepted(signed.replace(b"demo", b"dem0"))


@pytest.mark.parametrize(
    "making",
    [
        ("genpkey", "-algorithm", "ed25519"),
        ("genpkey", "-algorithm", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        ("ecparam", "-genkey", "-name", "prime256v1"),
    ],
)
def test_openssls_keys_work_as_they_are(cli, bundle, key, tmp_path, making):
    private, public = tmp_path / "key #1?.pem", tmp_path / "k.pub"
    openssl(*making, "-out", private)
    openssl("pkey", "-in", private, "-pubout", "-out", public)
    assert cli("pubkey", "--key", private).stdout == public.read_text()

    attestations = set()
    for name in (private, f"file2:{private}"):
        assert cli("sign", bundle, "--key", name).status == 0
        attestations.add((bundle / "attestation.json").read_bytes())
    assert len(attestations) == 1
    signer = kbuild.verify(bundle, trust=[key.public, public]).signer
    assert signer.key_id == SSlibKey.from_crypto(load_pem_public_key(public.read_bytes())).keyid
    assert cli("verify", bundle, "--trust", key.public).status == 1

    envelope = json.loads(attestations.pop())
    payload = base64.b64decode(envelope["payload"]).replace(b'"1.0"', b'"2.0"')
    envelope["payload"] = base64.b64encode(payload).decode()
    (bundle / "attestation.json").write_text(json.dumps(envelope))
    assert "changed after signing" in cli("verify", bundle, "--trust", public).stderr

    body = "".join(private.read_text().split("PRIVATE KEY-----")[1].split("-----")[0].split())
    assert body[-20:] not in cli("sign", bundle, "--key", body).stderr


def test_pubkey_overwrites_nothing_and_makes_no_key(cli, key, other_key, monkeypatch):
    assert "name the key" in cli("pubkey").stderr
    monkeypatch.setenv("KBUILD_SIGNING_KEY", key.private.read_text())
    assert cli("pubkey", "--json").json["pem"] == key.public.read_text()
    assert cli("pubkey", "--out", other_key.public).status == 2
    assert other_key.public.read_bytes() == other_key.signer.public_pem


def test_verifying_imports_no_key_stores_library(bundle, key):
    code = "import kbuild, sys; kbuild.verify(sys.argv[1], trust=sys.argv[2]); print(*sys.modules)"
    modules = run(sys.executable, "-c", code, bundle, key.public).stdout.split()
    assert "securesystemslib.signer" not in modules


@pytest.mark.parametrize(
    "save",
    [
        lambda pem: b"\xef\xbb\xbf" + pem,
        lambda pem: pem.replace(b"\n", b"\r\n"),
        lambda pem: b"Our release key\n\n" + pem.rstrip(),
    ],
    ids=["byte-order mark", "Windows line ends", "a comment"],
)
def test_a_key_saved_by_an_editor_is_the_same_key(bundle, key, tmp_path, save):
    for source in (key.private, key.public):
        (tmp_path / source.name).write_bytes(save(source.read_bytes()))
    assert load_signing_key(tmp_path / key.private.name) == key.signer
    assert kbuild.verify(bundle, trust=tmp_path / key.public.name).signer == key.signer.public


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (("-algorithm", "ed25519", "-aes128", "-pass", "pass:word"), "passphrase"),
        (("-algorithm", "ed448"), "not an Ed25519 key"),
        (("-algorithm", "ec", "-pkeyopt", "ec_paramgen_curve:P-384"), "or an ECDSA P-256 key"),
        (("-algorithm", "ec", "-pkeyopt", "ec_paramgen_curve:secp256k1"), "or an ECDSA P-256 key"),
        (("-algorithm", "ed25519", "-outform", "DER"), "PEM form"),
    ],
)
def test_a_key_that_cannot_sign_is_named(tmp_path, options, says):
    openssl("genpkey", *options, "-out", tmp_path / "k.pem")
    with pytest.raises(UnreadableInput, match=says):
        load_signing_key(tmp_path / "k.pem")


def test_the_two_halves_are_told_apart(cli, bundle, key):
    assert "this is a public key" in cli("sign", bundle, "--key", key.public).stderr
    assert "this is a private key" in cli("verify", bundle, "--trust", key.private).stderr


def test_named_keys_come_before_the_variable_and_that_before_the_folder(
    cli, bundle, key, other_key, monkeypatch
):
    assert cli("verify", bundle).status == 1
    trust_folder().mkdir(parents=True)
    shutil.copy(key.public, trust_folder())
    assert cli("verify", bundle).status == 0
    assert cli("verify", bundle, "--trust", other_key.public).status == 1
    monkeypatch.setenv("KBUILD_TRUST", str(other_key.public))
    assert cli("verify", bundle).status == 1
    assert cli("verify", bundle, "--trust", key.public).status == 0
    monkeypatch.setenv("KBUILD_TRUST", f"{other_key.public}:{trust_folder()}")
    assert cli("verify", bundle).status == 0


def test_the_development_key_is_made_once_trusted_here_and_called_so(cli, tmp_path):
    signer, notice = choose_signer(None)
    bundle = make_bundle(tmp_path / "b", Key(None, None, signer))

    assert "made and trusted" in notice
    assert (trust_folder().parent / "development-key.pem").stat().st_mode & 0o777 == 0o600
    assert development_key() == (signer, False)
    assert "signed by development key" in cli("verify", bundle).stdout


def test_first_builds_at_once_agree_on_one_development_key():
    with ThreadPoolExecutor(8) as pool:
        signers, created = zip(*pool.map(lambda _: development_key(), range(8)), strict=True)
    assert (len(set(signers)), sum(created)) == (1, 1)


@pytest.mark.parametrize("as_text", [False, True], ids=["a path", "the key's text"])
def test_the_variable_names_the_signing_key_and_the_flag_wins(key, other_key, monkeypatch, as_text):
    monkeypatch.setenv(
        "KBUILD_SIGNING_KEY", key.private.read_text() if as_text else str(key.private)
    )
    assert choose_signer(None) == (key.signer, None)
    assert choose_signer(other_key.private) == (other_key.signer, None)
    assert not trust_folder().exists()


@pytest.mark.parametrize("place", ["--key", "--trust", "KBUILD_SIGNING_KEY", "KBUILD_TRUST"])
@pytest.mark.parametrize("form", ["cut", "body", "base64"])
def test_a_key_pasted_in_the_wrong_place_is_never_echoed(
    cli, bundle, key, monkeypatch, place, form
):
    pem = key.private.read_text()
    pasted = {"cut": pem[:-20], "body": secret_of(key), "base64": base64.b64encode(pem.encode())}
    pasted = os.fsdecode(pasted[form])
    flags = [place, pasted] if place.startswith("--") else []
    if not flags:
        monkeypatch.setenv(place, pasted)

    outcome = cli("sign" if "key" in place.lower() else "verify", bundle, *flags, "--json")

    assert outcome.status == 2
    assert pasted[-30:-10] not in outcome.stdout + outcome.stderr
    assert secret_of(key)[-20:] not in outcome.stdout + outcome.stderr


def test_no_bundle_wheel_or_repr_holds_the_private_key(bundle, wheel, key):
    seed = base64.b64decode(secret_of(key))[-32:]
    files = [path.read_bytes() for path in bundle.rglob("*") if path.is_file()]
    everything = b"".join([*files, *read_members(wheel).values(), repr(key.signer).encode()])
    for form in (seed, seed.hex().encode(), secret_of(key).encode()):
        assert form not in everything


def test_a_private_key_among_the_files_is_refused(tmp_path, key):
    with pytest.raises(kbuild.InvalidArtifact, match=r"include/k\.pem: it holds a private key"):
        make_bundle(tmp_path / "b", key, files={"include/k.pem": key.private.read_bytes()})
    assert not (tmp_path / "b").exists()


def test_what_other_programs_leave_in_a_trust_folder_shuts_out_no_key(bundle, key, tmp_path):
    folder = tmp_path / "trust"
    (folder / "retired.pem").mkdir(parents=True)
    shutil.copy(key.public, folder / ".release.pem")
    (folder / "._.release.pem").write_bytes(b"\0\5\x16\7" + bytes(80))
    (folder / ".#.release.pem").symlink_to("user@host.1")
    (folder / ".DS_Store").write_bytes(bytes(8))
    assert kbuild.verify(bundle, trust=folder).signer == key.signer.public

    (folder / "damaged.pem").write_bytes(bytes(8))
    with pytest.raises(UnreadableInput, match="damaged"):
        kbuild.verify(bundle, trust=folder)
