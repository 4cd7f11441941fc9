"""The named faults of a bundle."""

import json
import os
import shutil
from pathlib import Path

from kbuild.trust.envelope import Envelope, seal
from tests.support import bundles
from tests.support.bundles import edit_manifest, sign_as_it_is, swap_library
from tests.support.faults import EDITS, ENVELOPE, LISTED, Fault, flipped, tripwired, untouched


def rewrite(name, edit):
    return lambda s: (s.bundle / name).write_bytes(edit((s.bundle / name).read_bytes()))


def put(name, data=b"", *, signed=False):
    def spoil(s):
        (s.bundle / name).write_bytes(data)
        if signed:
            sign_as_it_is(s.bundle, s.key)

    return spoil


def replace_with(name, make):
    """`make` gets the path, and where the genuine file now lies."""

    def spoil(s):
        genuine = (s.bundle / name).rename(s.bundle.parent / "genuine")
        make(s.bundle / name, genuine)

    return spoil


def swap(first, second, *, signed=False):
    def spoil(s):
        contents = [(s.bundle / name).read_bytes() for name in (first, second)]
        put(first, contents[1])(s)
        put(second, contents[0], signed=signed)(s)

    return spoil


def envelope(edit):
    def spoil(s):
        document = json.loads((s.bundle / "attestation.json").read_bytes())
        (s.bundle / "attestation.json").write_text(json.dumps(document | edit(s, document)))

    return spoil


def statement(edit):
    return lambda s: sign_as_it_is(s.bundle, s.key, edit)


def listing(path):
    return statement(lambda doc: doc["subject"].append(doc["subject"][0] | {"name": path}))


def definition(document):
    return document["predicate"]["buildDefinition"]


def lie(**changes):
    return lambda s: edit_manifest(s.bundle, s.key, **changes)


def binary(*arguments, **options):
    return lambda s: swap_library(s.bundle, s.key, tripwired(*arguments, **options))


def rebuilt(exports=None, *, name="demo", version="1.0", **options):
    """An honest bundle, with another alpha."""

    def spoil(s):
        units = {"alpha": tripwired("alpha", exports, **options), "beta": tripwired("beta")}
        bundles.make_bundle(s.bundle, s.key, name=name, version=version, **units)

    return spoil


def _carrying_its_key(s):
    shutil.copy(s.other.public, s.bundle / "licenses")
    sign_as_it_is(s.bundle, s.other)


def _over_another_type(s):
    payload = json.dumps(bundles.read_statement(s.bundle)).encode()
    signed = Envelope(payload, "application/json").signed([s.key.signer])
    (s.bundle / "attestation.json").write_bytes(signed.encode())


def _relabelled(s):
    _over_another_type(s)
    envelope(lambda s, doc: {"payloadType": "application/vnd.in-toto+json"})(s)


def _under_the_trusted_id(s):
    sign_as_it_is(s.bundle, s.other)
    trusted = {"keyid": s.key.signer.public.key_id}
    envelope(lambda s, doc: {"signatures": [doc["signatures"][0] | trusted]})(s)


def _list_edited_to_match(s):
    signatures = json.loads((s.bundle / "attestation.json").read_bytes())["signatures"]
    rewrite("libalpha.so", flipped)(s)
    sign_as_it_is(s.bundle, None)
    envelope(lambda s, doc: {"signatures": signatures})(s)


def _without_its_manifest(s):
    (s.bundle / "alpha.manifest.toml").unlink()
    sign_as_it_is(s.bundle, s.key)


def _signed_text(s):
    put("attestation.json", seal(b'"anything else that this key signed"', [s.key.signer]))(s)


_SM_70 = [{"images": [{"kind": "sass", "arch": "sm_70"}]}]
_RECIPE = {"recipe": "recipe.toml"}

BUNDLE_FAULTS = {
    # Files against the signed list
    **{
        f"{name} {how}": Fault(rewrite(name, edit), "ArtifactMismatch", f"{name}: its sha256")
        for name in LISTED
        for how, edit in EDITS.items()
    },
    **{
        f"{name} removed": Fault(
            lambda s, name=name: (s.bundle / name).unlink(), "ArtifactMismatch", f"{name}: the att"
        )
        for name in LISTED
    },
    **{
        f"{name} added": Fault(put(name), "ArtifactMismatch", f"{name}: it is surplus")
        for name in ("libgamma.so", "gamma.manifest.toml", "include/x.h", ".hidden", "key.pub.pem")
    },
    "libraries swapped": Fault(swap("libalpha.so", "libbeta.so"), "ArtifactMismatch", "libalpha"),
    "manifests swapped": Fault(
        swap("alpha.manifest.toml", "beta.manifest.toml"), "ArtifactMismatch", "alpha.manifest"
    ),
    # Links and special files
    **{
        f"{name} is {what}": Fault(
            replace_with(name, make), "ArtifactMismatch", "link or a special"
        )
        for name in ("libalpha.so", "attestation.json")
        for what, make in {
            "a link to the right bytes": Path.symlink_to,
            "a dangling link": lambda path, _: path.symlink_to("nowhere"),
            "a link to an endless device": lambda path, _: path.symlink_to("/dev/zero"),
            "a pipe": lambda path, _: os.mkfifo(path),
        }.items()
    },
    "a library is a folder": Fault(
        replace_with("libalpha.so", lambda path, _: path.mkdir()), "ArtifactMismatch", "missing"
    ),
    "a folder is a link": Fault(
        replace_with("include", Path.symlink_to), "ArtifactMismatch", "include: it is surplus"
    ),
    # The signature
    "no attestation": Fault(
        lambda s: (s.bundle / "attestation.json").unlink(), "BadSignature", "no attestation.json"
    ),
    "unsigned": Fault(lambda s: sign_as_it_is(s.bundle, None), "BadSignature", "is unsigned"),
    "a wrong key": Fault(lambda s: sign_as_it_is(s.bundle, s.other), "BadSignature", "not trusted"),
    "no key trusted": Fault(untouched, "BadSignature", "trusted: none", {"trust": []}),
    "a key carried inside": Fault(_carrying_its_key, "BadSignature", "not trusted"),
    "a key carried inside, and named": Fault(
        _carrying_its_key, "BadSignature", "lies inside", {"trust": "bundle/licenses/other.pub.pem"}
    ),
    "a wrong key under the trusted id": Fault(_under_the_trusted_id, "BadSignature", "is wrong"),
    "the list edited to match a changed file": Fault(
        _list_edited_to_match, "BadSignature", "wrong"
    ),
    "an empty signature": Fault(
        envelope(lambda s, doc: {"signatures": [doc["signatures"][0] | {"sig": ""}]}),
        *("BadSignature", "is wrong"),
    ),
    "a wrong signature with no key id": Fault(
        envelope(lambda s, doc: {"signatures": [{"sig": "AA=="}]}), "BadSignature", "an unnamed key"
    ),
    "a signature over another payload type": Fault(
        _over_another_type, "BadSignature", "over 'application/json'"
    ),
    "that signature, relabelled": Fault(_relabelled, "BadSignature", "is wrong"),
    "a signature over other text": Fault(_signed_text, "BadSignature", "no statement"),
    "a signature over another predicate": Fault(
        statement(lambda doc: doc.update(predicateType="urn:other")), "BadSignature", "urn:other"
    ),
    "a wheel's signature": Fault(
        lambda s: put("attestation.json", bundles.read_members(s.wheel)[ENVELOPE])(s),
        *("BadSignature", "urn:kbuild:wheel"),
    ),
    "the attestation cut": Fault(
        rewrite("attestation.json", lambda data: data[:-9]), "BadSignature", "no DSSE envelope"
    ),
    "the attestation not text": Fault(
        put("attestation.json", b'{"payloadType": "\xff"}'), "BadSignature", "no DSSE envelope"
    ),
    # Well signed, and wrong all the same
    **{
        f"the list names {path}": Fault(listing(path), "ArtifactMismatch", "leaves the folder")
        for path in ("../outside", "/outside", "include/../../outside", "./libalpha.so")
    },
    "a file listed twice": Fault(listing("libalpha.so"), "ArtifactMismatch", "twice"),
    "a signed stray library": Fault(
        put("libcudart.so.13", signed=True), "ArtifactMismatch", "holds no such file"
    ),
    "a unit with no manifest": Fault(_without_its_manifest, "ArtifactMismatch", "needs it"),
    "a unit named as a path": Fault(
        statement(lambda doc: definition(doc)["externalParameters"].update(units=["../alpha"])),
        *("BadSignature", "units[0]"),
    ),
    "a false inputs digest": Fault(
        statement(lambda doc: definition(doc)["externalParameters"].update(inputsDigest="0" * 64)),
        *("ArtifactMismatch", "inputs digest", {"inputs": "0" * 64}),
    ),
    "a newer attestation": Fault(
        statement(lambda doc: definition(doc).update(buildType="urn:kbuild:bundle:v2")),
        *("InvalidArtifact", "upgrade kbuild"),
    ),
    "a newer manifest": Fault(lie(format=2, novelty=1), "InvalidArtifact", "upgrade kbuild"),
    "a manifest that is not TOML": Fault(
        put("alpha.manifest.toml", b"\xff[", signed=True), "InvalidArtifact", "not a manifest"
    ),
    "a manifest with an unknown key": Fault(lie(novelty=1), "InvalidArtifact", "novelty"),
    **{
        f"a manifest that {what}": Fault(lie(**changes), "ArtifactMismatch", says)
        for what, changes, says in [
            ("claims an export", {"exports": ["alpha_run", "more"]}, "exports claim more"),
            ("hides an export", {"exports": []}, "exports leave out alpha_run"),
            ("claims a variant", {"variants": [{"name": "v", "traits": {}}]}, "variants claim v"),
            ("claims an architecture", {"containers": _SM_70}, "images claim sm_70"),
            ("claims a C signature", {"signatures": {"alpha_run": "int()"}}, "signatures claim"),
            ("claims another ABI version", {"abi_version": 2}, "abi_version is 2"),
            ("claims another backend", {"backend": "metal"}, "backend is metal"),
            ("hides a needed library", {"needed": []}, "needed leave out libc.so.6"),
            ("hides a glibc floor", {"symbol_versions": []}, "leave out GLIBC_"),
            ("has another digest", {"sha256": "0" * 64}, "sha256 is 000"),
            ("has another size", {"size": 1}, "size is 1,"),
            ("points outside", {"library": "../libalpha.so"}, "library is ../"),
        ]
    },
    "a binary that is another unit": Fault(binary("beta"), "FragmentMismatch", "really beta"),
    "a binary of another operator": Fault(
        binary("alpha", operator="demo.cuda.other"), "FragmentMismatch", "demo.cuda.other"
    ),
    "manifests swapped, and signed": Fault(
        swap("alpha.manifest.toml", "beta.manifest.toml", signed=True),
        *("FragmentMismatch", "really alpha"),
    ),
    "an entry with another name": Fault(
        binary("alpha", entry="kbuild_beta_descriptor"), "ArtifactMismatch", "its entry"
    ),
    "another SONAME": Fault(binary("alpha", soname="libc.so.7"), "ArtifactMismatch", "SONAME"),
    "a unit with no export": Fault(binary("alpha", []), "InvalidArtifact", "needs an export"),
    "a binary that is not ELF": Fault(
        lambda s: swap_library(s.bundle, s.key, b"text" * 64), "InvalidArtifact", "libalpha.so"
    ),
    "a binary cut short": Fault(
        lambda s: swap_library(s.bundle, s.key, tripwired("alpha")[:4096]),
        *("InvalidArtifact", "libalpha.so"),
    ),
    # Honest, but not what was asked for
    "an older release": Fault(
        rebuilt(version="0.9"), "ProductMismatch", "demo==0.9", {"expect": "demo==1.0"}
    ),
    "another product": Fault(
        rebuilt(name="else"), "ProductMismatch", "else==1.0", {"expect": "demo==1.0"}
    ),
    "other inputs": Fault(untouched, "ProductMismatch", "inputs 111", {"inputs": "1" * 64}),
    "a missing unit": Fault(untouched, "MissingArtifact", "cuda.marlin", {"units": ["marlin"]}),
    "another operator": Fault(rebuilt(operator="x"), "MissingArtifact", "demo.cuda.alpha", _RECIPE),
    "another backend": Fault(rebuilt(backend="metal"), "WrongBackend", "metal"),
    "another ABI version": Fault(rebuilt(abi_version=2), "ArtifactMismatch", "version 2", _RECIPE),
    "a missing export": Fault(rebuilt(["else_"]), "MissingExport", "alpha_run", _RECIPE),
    "a surplus export": Fault(rebuilt(["alpha_run", "more"]), "UnexpectedExport", "more", _RECIPE),
    "an exported variable": Fault(rebuilt(source="int state;"), "UnexpectedExport", "state"),
    "a GPU without code": Fault(untouched, "UnsupportedTarget", "sm_75", {"gpus": ["T4"]}),
    "a driver too old": Fault(untouched, "UnsupportedTarget", "CUDA 12.8", {"driver": "12.8"}),
}
