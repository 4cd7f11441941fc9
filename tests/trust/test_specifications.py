"""What DSSE lets other signers write, and what CycloneDX asks of a bill of materials."""

import base64
import json
import uuid

import pytest

import kbuild
from kbuild.trust.envelope import MAX_SIGNATURES
from tests.support.bundles import make_bundle, make_key, make_library, sign_as_it_is


def rewrite(bundle, change):
    path = bundle / "attestation.json"
    envelope = json.loads(path.read_bytes())
    path.write_text(json.dumps(envelope | change(envelope)))


@pytest.mark.parametrize("hint", [{}, {"keyid": ""}, {"keyid": None}, {"keyid": "SHA256:another"}])
def test_a_key_id_is_only_a_hint(cli, make_wheel, bundle, key, other_key, tmp_path, hint):
    cli("sign", bundle, "--key", key.private, "--key", other_key.private)
    rewrite(
        bundle, lambda was: {"signatures": [{"sig": s["sig"]} | hint for s in was["signatures"]]}
    )
    stranger = make_key(tmp_path)

    for signer in (key, other_key):
        verified = kbuild.verify(bundle, trust=[stranger.public, signer.public])
        assert verified.signer == signer.signer.public
    with pytest.raises(kbuild.BadSignature, match="not trusted"):
        kbuild.verify(bundle, trust=stranger.public)
    wheel = make_wheel(bundle, "--key", key.private, "--json").json["wheel"]
    assert "alpha" in kbuild.verify(wheel, trust=key.public)


def test_a_wrong_signature_hides_no_right_one_under_the_same_id(bundle, key):
    def between_wrong_ones(envelope):
        [right] = envelope["signatures"]
        return {"signatures": [right | {"sig": "AA=="}, right, right | {"sig": "AQ=="}]}

    rewrite(bundle, between_wrong_ones)
    assert kbuild.verify(bundle, trust=key.public).signer == key.signer.public


@pytest.mark.parametrize("padding", ["=", ""])
def test_url_safe_base64_is_read(bundle, key, padding):
    def url_safe(text):
        return base64.urlsafe_b64encode(base64.b64decode(text)).decode().replace("=", padding)

    def respelt(envelope):
        assert {"+", "/"} <= set(envelope["payload"])
        signatures = [each | {"sig": url_safe(each["sig"])} for each in envelope["signatures"]]
        return {"payload": url_safe(envelope["payload"]), "signatures": signatures}

    sign_as_it_is(bundle, key, lambda statement: statement.update(remark="?????>>>>>"))
    rewrite(bundle, respelt)
    assert kbuild.verify(bundle, trust=key.public).name == "demo"


def test_no_more_signatures_are_written_than_are_read(cli, bundle, key, tmp_path):
    keys = [make_key(tmp_path, str(index)) for index in range(MAX_SIGNATURES + 1)]
    assert "limit" in cli("sign", bundle, *(f"--key={each.private}" for each in keys)).stderr
    assert kbuild.verify(bundle, trust=key.public).name == "demo"


def test_the_serial_number_follows_the_content_alone(key, other_key, tmp_path):
    def serial_number(signer, **contents):
        bundle = make_bundle(tmp_path / "b", signer, **contents)
        return json.loads((bundle / "sbom.cdx.json").read_bytes())["serialNumber"]

    first = serial_number(key)
    assert (uuid.UUID(first).urn, uuid.UUID(first).version) == (first, 5)
    assert serial_number(other_key) == first
    changed = {"alpha": make_library("alpha", ["other"]), "beta": make_library("beta")}
    assert len({first, serial_number(key, version="2.0"), serial_number(key, **changed)}) == 3
