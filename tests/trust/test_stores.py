"""Keys that cannot be copied, on a SoftHSM token, and what cosign makes of our attestations."""

import inspect
import json
import os
import pty
import re
import select
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from securesystemslib.signer import SIGNER_FOR_URI_SCHEME, CryptoSigner

import kbuild
from kbuild.trust import secrets
from tests.support.bundles import make_bundle, make_library
from tests.support.manual import blocks
from tests.support.programs import require_program, run
from tests.support.projects import make_project

PIN = "right-7391"
URI = "hsm:2?label=release"


@pytest.fixture(scope="module")
def softhsm(tmp_path_factory):
    """The tokens `release`, with P-256 as key 2 and P-384 as key 3, and `our spare #1`."""
    require_program("softhsm2-util")
    import pkcs11
    from pkcs11.util.ec import encode_named_curve_parameters

    folder = tmp_path_factory.mktemp("softhsm")
    (folder / "tokens").mkdir()
    (folder / "conf").write_text(f"directories.tokendir = {folder}/tokens\n")
    module = Path(shutil.which("softhsm2-util")).resolve().parents[1] / "lib/softhsm/libsofthsm2.so"
    settings = {"SOFTHSM2_CONF": str(folder / "conf"), "PYKCS11LIB": str(module)}
    tokens = {"release": {2: "secp256r1", 3: "secp384r1"}, "our spare #1": {2: "secp256r1"}}
    for label in tokens:
        making = ("--init-token", "--free", "--label", label, "--pin", PIN, "--so-pin", "officer")
        run("softhsm2-util", "--module", module, *making, **settings)

    with pytest.MonkeyPatch.context() as patch:
        for name, value in settings.items():
            patch.setenv(name, value)
        for label, curves in tokens.items():
            token = pkcs11.lib(str(module)).get_token(token_label=label)
            with token.open(rw=True, user_pin=PIN) as session:
                for number, curve in curves.items():
                    named = {pkcs11.Attribute.EC_PARAMS: encode_named_curve_parameters(curve)}
                    _, private = session.generate_keypair(
                        pkcs11.KeyType.EC, id=bytes([number]), store=True, public_template=named
                    )
                    assert private[pkcs11.Attribute.NEVER_EXTRACTABLE]
        yield


@pytest.fixture
def public(softhsm, cli, tmp_path, monkeypatch):
    """The file of the token's public key, which is read with no PIN. The PIN is then set."""
    assert cli("pubkey", "--key", URI, "--out", tmp_path / "token.pub.pem").status == 0
    monkeypatch.setenv("KBUILD_SIGNING_PIN", f"{PIN}\n")
    return tmp_path / "token.pub.pem"


def cosign(*arguments):
    """Offline: whatever it might ask of a network would come to this socket, and nothing does."""
    require_program("cosign")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        offline = {"HTTPS_PROXY": address, "HTTP_PROXY": address, "NO_PROXY": "", "no_proxy": ""}
        done = run("cosign", *arguments, status=None, **offline)
        assert select.select([proxy], [], [], 0)[0] == []
    return done


def test_the_page_runs(public, cli, tmp_path, monkeypatch):
    def general(text):
        return re.sub(r"\b[0-9a-f]{16,}\b", "...", text)

    monkeypatch.chdir(tmp_path)
    make_bundle(tmp_path / "bundle", None, saxpy=make_library("saxpy", ["demo_saxpy"]))
    session = "".join(blocks("docs/signing.md", "console"))
    examples = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE)
    assert len(examples) == 4
    for line, shown in examples:
        program, *arguments = shlex.split(line)
        done = cli(*arguments) if program == "kbuild" else cosign(*arguments)
        assert general(done.stdout + done.stderr) == general(shown), line


@pytest.mark.parametrize("kind", ["token", "Ed25519"])
def test_cosign_accepts_a_signed_file_and_no_other_file_or_key(
    public, cli, bundle, key, other_key, kind
):
    def accepts(trusted):
        signed = ("--signature", bundle / "attestation.json", "--type", "slsaprovenance1")
        flags = ("--key", trusted, *signed, "--insecure-ignore-tlog", bundle / "libbeta.so")
        return cosign("verify-blob-attestation", *flags).returncode == 0

    signer, trusted = (URI, public) if kind == "token" else (key.private, key.public)
    cli("sign", bundle, "--key", signer)
    assert accepts(trusted)
    assert not accepts(other_key.public)
    with (bundle / "libbeta.so").open("ab") as library:
        library.write(b"\0")
    assert not accepts(trusted)


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_token_signs_a_merge_and_a_wheel_once(
    public, cli, bundle, make_wheel, tmp_path, monkeypatch, by_variable
):
    flags = () if by_variable else ("--key", URI)
    if by_variable:
        monkeypatch.setenv("KBUILD_SIGNING_KEY", URI)
    assert cli("merge", bundle, "--out", tmp_path / "merged", *flags).status == 0
    wheel = make_wheel(tmp_path / "merged", *flags, "--json").json["wheel"]
    assert "alpha" in kbuild.verify(wheel, trust=public)
    assert cli("sign", wheel, *flags, "--trust", public).status == 0
    assert "alpha" in kbuild.verify(wheel, trust=public)

    shutil.unpack_archive(wheel, tmp_path / "unpacked", "zip")
    envelopes = [json.loads(path.read_text()) for path in tmp_path.glob("unpacked/**/attest*")]
    assert [len(each["signatures"]) for each in envelopes] == [1, 1]


@pytest.mark.slow
def test_no_compiler_or_checked_code_sees_a_secret(public, cli, key, tmp_path, monkeypatch):
    # A token has no credentials but its PIN, so it borrows some.
    monkeypatch.setitem(secrets.CREDENTIALS, "hsm", ("TOKEN_",))
    monkeypatch.setattr(secrets, "_named_keys", set())
    monkeypatch.setenv("TOKEN_LOGIN", f"also-{PIN}")
    project = make_project(tmp_path / "project", key)
    spy = project.script("spy", f'env >>"{tmp_path}/compiler"\nexec "$@"')
    monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))  # a launcher's builds take turns there

    built = kbuild.build(project.recipe, out=project.out, key=URI, launcher=spy)
    assert built.verified.signer == kbuild.verify(project.out, trust=public).signer
    command = ("--", "sh", "-c", f'env >"{tmp_path}/checked"')
    cli("check", project.out, "--record", "--key", URI, *command)
    cli("run", "--", "sh", "-c", f'env >"{tmp_path}/run"')

    for name in ("compiler", "checked", "run"):
        seen = (tmp_path / name).read_text()
        assert ("PYKCS11LIB=" in seen, PIN in seen) == (True, False), name


def test_a_wrong_pin_is_refused_before_any_compile(public, cli, key, tmp_path, monkeypatch):
    monkeypatch.setenv("KBUILD_SIGNING_PIN", "wrong-1111")
    project = make_project(tmp_path / "project", key)
    project.write({"answer.c": "#error compiled\n"})
    outcome = cli("build", *project.keyless_arguments, "--key", URI, "--json")
    assert [each["reason"] for each in outcome.json["errors"]] == ["the PIN is wrong"]
    assert "wrong-1111" not in outcome.stdout + outcome.stderr


def test_a_terminal_is_asked_for_the_pin_once_and_does_not_show_it(public, bundle, monkeypatch):
    monkeypatch.delenv("KBUILD_SIGNING_PIN")
    command = [sys.executable, "-m", "kbuild", "sign", bundle, "--key", URI]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, "set KBUILD_SIGNING_PIN" in done.stderr) == (2, True)

    ours, theirs = pty.openpty()
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen(command, **terminal) as signing:
        assert os.read(ours, 1000) == f"PIN of {URI}: ".encode()
        os.write(ours, f"{PIN}\n".encode())
        assert signing.wait(60) == 0
    assert PIN.encode() not in os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)
    assert "alpha" in kbuild.verify(bundle, trust=public)


def test_a_label_is_url_encoded_and_picks_the_token(public, cli, bundle):
    assert cli("sign", bundle, "--key", "hsm:?label=our+spare+%231").status == 0
    assert "not trusted" in cli("verify", bundle, "--trust", public).stderr


@pytest.mark.parametrize(
    ("flag", "uri", "says"),
    [
        ("--key", "hsm:2", "Multiple PKCS#11 tokens"),
        ("--key", "hsm:2?label=absent", "No PKCS#11 token found for label absent"),
        ("--key", "hsm:9?label=release", "could not find"),
        ("--key", "hsm:3?label=release", "or an ECDSA P-256 key"),
        ("--key", f"{URI}&pin={PIN}", "hold no PIN"),
        ("--key", f"hsm:2;pin-value={PIN}", "hold no PIN"),
        ("--key", f"pkcs11:token=release?pin-value={PIN}", "hsm:[ID]"),
        ("--key", f"HSM:2?pin={PIN}", "hold no PIN"),
        ("--key", "gnupg:", "OpenPGP"),
        ("--trust", f"{URI}&pin={PIN}", "kbuild pubkey"),
    ],
)
def test_a_uri_that_cannot_serve_is_explained_and_changes_nothing(
    public, cli, bundle, key, flag, uri, says
):
    outcome = cli("sign" if flag == "--key" else "verify", bundle, flag, uri, "--json")
    assert (outcome.status, says in outcome.stdout, PIN in outcome.stdout) == (2, True, False)
    assert "alpha" in kbuild.verify(bundle, trust=key.public)


@pytest.mark.parametrize(
    ("uri", "arguments", "credential"),
    [
        ("awskms:alias/release", ("alias/release",), "AWS_SECRET_ACCESS_KEY"),
        ("gcpkms:projects/p/keys/k", ("projects/p/keys/k",), "GOOGLE_APPLICATION_CREDENTIALS"),
        ("azurekms://v.vault.azure.net/keys/k/0a1b", ("v", "k"), "AZURE_CLIENT_SECRET"),
        ("hv:release/1", ("release",), "VAULT_TOKEN"),
    ],
)
def test_a_services_uri_reaches_its_signer(
    cli, bundle, tmp_path, monkeypatch, uri, arguments, credential
):
    """No service is asked: a signer in memory stands in for the service's own."""
    scheme, signers = uri.partition(":")[0], [CryptoSigner.generate_ecdsa()]
    inspect.signature(SIGNER_FOR_URI_SCHEME[scheme].import_).bind(*arguments)
    stand_in = SimpleNamespace(
        import_=lambda *given: {arguments: (uri, signers[0].public_key)}[given],
        from_priv_key_uri=lambda given, *_: {uri: signers[-1]}[given],
    )
    monkeypatch.setitem(SIGNER_FOR_URI_SCHEME, scheme, stand_in)
    monkeypatch.setattr(secrets, "_named_keys", set())

    assert secrets.without_secrets({credential: "secret"})
    assert cli("pubkey", "--key", uri, "--out", tmp_path / "service.pem").status == 0
    assert cli("sign", bundle, "--key", uri).status == 0
    assert not secrets.without_secrets({credential: "secret"})

    signers.append(CryptoSigner.generate_ecdsa())
    assert "latest version" in cli("sign", bundle, "--key", uri).stderr
    assert "alpha" in kbuild.verify(bundle, trust=tmp_path / "service.pem")


def test_a_missing_library_is_named_by_its_extra():
    code = "import sys; sys.modules['pkcs11'] = None; from kbuild.cli.main import main; main()"
    done = run(sys.executable, "-c", code, "pubkey", "--key", URI, status=2)
    assert "pip install 'securesystemslib[hsm]'" in done.stderr


def test_a_file_that_is_named_like_a_uri_is_a_file(cli, key, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(key.private, "hsm:old.pem")
    assert cli("pubkey", "--key", "hsm:old.pem").stdout == key.public.read_text()
