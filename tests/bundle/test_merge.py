"""`kbuild merge`."""

import pytest

import kbuild
from tests.support.bundles import FILES, edit_manifest, make_bundle, make_library
from tests.support.projects import contents


@pytest.fixture
def part(tmp_path):
    def make(folder, unit, exports=None, key=None, **options):
        return make_bundle(tmp_path / folder, key, **{unit: make_library(unit, exports)}, **options)

    return make


def test_parts_merged_and_signed_are_the_bundle_that_one_job_builds(cli, part, key, tmp_path):
    header = {"include/beta.h": b"int beta_run(void);"}
    parts = part("a", "alpha"), part("b", "beta", files=FILES | header)
    out = tmp_path / "out"

    assert "unsigned" in cli("merge", *parts, "--out", out).stdout
    assert cli("verify", out, "--trust", key.public, "--json").kinds == ["BadSignature"]
    cli("sign", out, "--key", key.private)

    assert contents(out) == contents(make_bundle(tmp_path / "whole", key, files=FILES | header))


def test_a_part_may_be_the_destination_and_may_come_twice(cli, part, key):
    first, second = part("a", "alpha"), part("b", "beta")
    cli("merge", first, second, part("c", "beta"), "--out", first, "--key", key.private)
    assert [unit.name for unit in kbuild.verify(first, trust=key.public)] == ["alpha", "beta"]


def _lying(part):
    bundle = part("b", "beta")
    edit_manifest(bundle, None, "beta", exports=["beta_run", "more"])
    return bundle


@pytest.mark.parametrize(
    ("second", "kind", "says"),
    [
        (_lying, "ArtifactMismatch", "b/beta.manifest.toml: its exports claim more"),
        (lambda part: part("b", "beta", version="0.9"), "ProductMismatch", "demo==0.9"),
        (lambda part: part("b", "alpha", ["other"]), "InvalidArtifact", "each unit in one job"),
        (
            lambda part: part("b", "beta", files={"include/demo.h": b"other"}),
            *("InvalidArtifact", "include/demo.h: it differs between"),
        ),
    ],
    ids=["a lying manifest", "another release", "one unit built twice", "another header"],
)
def test_parts_that_do_not_belong_together_are_refused(cli, part, tmp_path, second, kind, says):
    outcome = cli("merge", part("a", "alpha"), second(part), "--out", tmp_path / "out", "--json")
    assert (outcome.status, outcome.kinds) == (1, [kind])
    assert says in outcome.json["errors"][0]["message"]
    assert not (tmp_path / "out").exists()


def test_with_trust_each_part_must_be_signed(cli, part, key, tmp_path):
    flags = ("--out", tmp_path / "out", "--trust", key.public, "--json")
    signed = part("a", "alpha", key=key)
    assert cli("merge", signed, part("b", "beta"), *flags).kinds == ["BadSignature"]
    assert cli("merge", signed, part("b", "beta", key=key), *flags).kinds == []


def test_the_result_is_not_written_into_a_part(cli, bundle, key):
    assert cli("merge", bundle, "--out", bundle / "out").status == 2
    assert kbuild.verify(bundle, trust=key.public).name == "demo"
