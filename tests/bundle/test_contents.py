"""What a bundle holds: manifests, provenance, the bill of materials, the pkg-config file."""

import json
import os
import shlex
import subprocess
import time
import tomllib

import pytest

import kbuild
from kbuild.files.sets import MAX_FILES
from tests.support.bundles import FILES, make_bundle, make_library, read_statement
from tests.support.fatbins import container
from tests.support.projects import contents


def test_a_manifest_says_what_its_binary_holds(tmp_path, key):
    library = make_library(
        "alpha",
        ["b", "a"],
        abi_version=3,
        variants={"f16": {"bits": 4, "type": "f16"}},
        signatures={"a": "int()"},
        containers=[container("sm_90a", "compute_90", compression="zstd")],
        source='int puts(const char*); void c(void) { puts("c"); }',
    )
    bundle = make_bundle(tmp_path / "b", key, alpha=library)
    manifest = tomllib.loads((bundle / "alpha.manifest.toml").read_text())

    assert manifest.pop("symbol_versions")[0].startswith("GLIBC_2.")
    assert len(manifest.pop("inputs_digest")) == 64
    assert manifest == {
        "format": 1,
        "unit": "alpha",
        "operator": "demo.cuda.alpha",
        "backend": "cuda",
        "abi_version": 3,
        "exports": ["a", "b", "c"],
        "data_exports": [],
        "machine": os.uname().machine,
        "needed": ["libc.so.6"],
        "toolchain": {"cc": "gcc"},
        "library": "libalpha.so",
        "sha256": contents(bundle)["libalpha.so"],
        "size": len(library),
        "signatures": {"a": "int()"},
        "variants": [{"name": "f16", "traits": {"bits": 4, "type": "f16"}}],
        "containers": [
            {
                "toolkit": "13.0",
                "images": [
                    {"kind": "sass", "arch": "sm_90a", "compression": "zstd"},
                    {"kind": "ptx", "arch": "sm_90", "ptx_version": "9.0", "compression": "zstd"},
                ],
            }
        ],
    }


def test_the_statement_lists_every_other_file_and_the_sources(bundle):
    statement, others = read_statement(bundle), contents(bundle)
    del others["attestation.json"]
    definition = statement["predicate"]["buildDefinition"]

    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["predicateType"] == "https://slsa.dev/provenance/v1"
    assert {each["name"]: each["digest"]["sha256"] for each in statement["subject"]} == others
    assert definition["externalParameters"]["units"] == ["alpha", "beta"]
    [source] = definition["resolvedDependencies"]
    assert (source["uri"], source["digest"]) == ("pkg:pypi/upstream@2.0", {"sha256": "ab" * 32})
    assert statement["predicate"]["runDetails"]["builder"]["version"] == {"cc": "gcc"}


def test_the_bill_of_materials_has_the_units_and_the_sources(bundle):
    document = json.loads((bundle / "sbom.cdx.json").read_bytes())
    alpha, beta, source = document["components"]

    assert (document["bomFormat"], document["metadata"]["component"]["name"]) == (
        "CycloneDX",
        "demo",
    )
    for unit in (alpha, beta):
        assert unit["hashes"] == [{"alg": "SHA-256", "content": contents(bundle)[unit["name"]]}]
    assert source["purl"] == "pkg:pypi/upstream@2.0"
    assert source["licenses"] == [{"expression": "Apache-2.0"}]
    assert document["dependencies"][0]["dependsOn"] == [c["bom-ref"] for c in (alpha, beta, source)]


def test_the_same_inputs_and_key_give_the_same_bytes(tmp_path, key, monkeypatch):
    first = make_bundle(tmp_path / "one", key)
    monkeypatch.setenv("USER", "someone")
    monkeypatch.setattr(time, "time", lambda: 1e9)
    second = make_bundle(tmp_path / "två två" / "b", key, files=dict(reversed(FILES.items())))
    assert contents(first) == contents(second)


def test_the_inputs_digest_follows_each_unit_but_not_their_order(tmp_path, key):
    def digest(**units):
        bundle = make_bundle(tmp_path / "b", key, **units)
        return kbuild.verify(bundle, trust=key.public).inputs_digest

    alpha, beta = make_library("alpha"), make_library("beta")
    assert digest(alpha=alpha, beta=beta) == digest(beta=beta, alpha=alpha)
    assert digest(alpha=alpha, beta=beta) != digest(alpha=alpha, beta=make_library("beta", ["x"]))


def test_a_c_program_links_a_moved_bundle_through_pkg_config(bundle, tmp_path):
    moved = bundle.rename(tmp_path / "moved here")
    environment = os.environ | {"PKG_CONFIG_PATH": str(moved)}
    query = ["pkg-config", "--cflags", "--libs", "demo = 1.0"]
    flags = shlex.split(subprocess.check_output(query, env=environment, text=True))
    (tmp_path / "main.c").write_text("#include <demo.h>\nint main(void) { return alpha_run(); }")

    subprocess.run(["gcc", "main.c", *flags], cwd=tmp_path, check=True)

    assert subprocess.run([tmp_path / "a.out"]).returncode == 42


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": "../demo"},
        {"version": "1.0\nLibs: -lother"},
        {"files": {"include/../../outside.h": b""}},
        {"files": {"libcudart.so.13": b""}},
        {"files": {f"include/{number}.h": b"" for number in range(MAX_FILES)}},
    ],
)
def test_what_could_not_be_verified_is_not_written(tmp_path, key, wrong):
    with pytest.raises(kbuild.InvalidArtifact):
        make_bundle(tmp_path / "b", key, **wrong)
    assert not any(tmp_path.iterdir())
