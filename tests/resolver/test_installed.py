"""The kbuild wheel itself, with kernels and without, before and after it is installed."""

import shutil
import zipfile

import pytest

import kbuild
from kbuild import locations
from kbuild.api.wheel import finish_own_wheel
from kbuild.binary import limits
from kbuild.bundle.wheels.files import Wheel, write_wheel
from kbuild.files.sets import in_memory
from tests.support.bundles import make_bundle

TOOL = {"kbuild/__init__.py": b"", "kbuild/errors.py": b"", "kbuild-0.1.dist-info/WHEEL": b"Tag:"}


@pytest.fixture
def package_wheel(tmp_path, monkeypatch, key):
    def make(signing, bundle=None):
        path = tmp_path / "kbuild-0.1-py3-none-any.whl"
        write_wheel(path, Wheel("kbuild", "0.1", in_memory(TOOL)), [])
        with monkeypatch.context() as building:
            building.setenv("KBUILD_TRUST", str(key.public))
            finish_own_wheel(path, bundle, signing.signer)
        return path

    return make


@pytest.fixture
def install(tmp_path, monkeypatch):
    def unpack(wheel):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(tmp_path / "site")
        package = tmp_path / "site" / "kbuild"
        monkeypatch.setattr(locations, "INSTALLED_BUNDLE", package / "_bundle")
        monkeypatch.setattr(locations, "INSTALLED_KEY", package / "_bundle.pub.pem")
        return package

    return unpack


def test_a_wheel_of_the_tool_alone_verifies_and_meets_no_requirement(cli, package_wheel, key):
    asked = ("verify", package_wheel(key), "--trust", key.public)
    assert cli(*asked, "--expect", "kbuild==0.1").stdout.endswith("it carries no kernels\n")
    assert cli(*asked, "--unit", "marlin", "--json").kinds == ["MissingArtifact"]
    assert cli(*asked, "--inputs", "0" * 64, "--json").kinds == ["ProductMismatch"]


def test_the_tool_alone_says_that_it_has_no_kernels(cli, install, package_wheel, key):
    install(package_wheel(key))
    outcome = cli("verify")
    assert (outcome.status, "with no kernels" in outcome.stderr) == (2, True)


def test_its_own_key_counts_only_once_installed_and_only_for_its_own_bundle(
    cli, install, package_wheel, bundle, key, other_key, monkeypatch
):
    wheel = package_wheel(key, bundle)
    install(wheel)
    assert cli("verify").status == 0
    assert cli("verify", wheel, "--json").kinds == ["BadSignature"]
    assert cli("verify", bundle, "--json").kinds == ["BadSignature"]
    assert cli("verify", "--trust", other_key.public, "--json").kinds == ["BadSignature"]
    monkeypatch.setenv("KBUILD_TRUST", str(other_key.public))
    assert cli("verify", "--json").kinds == ["BadSignature"]


def test_a_bundle_packed_under_another_key_keeps_its_signature(
    install, package_wheel, bundle, key, other_key
):
    install(package_wheel(other_key, bundle))
    assert kbuild.verify().signer == other_key.signer.public
    assert kbuild.verify(trust=key.public).signer == key.signer.public


@pytest.mark.parametrize(
    ("spoil", "kind"),
    [
        (lambda package: (package / "errors.py").write_text("edited"), "ArtifactMismatch"),
        (lambda package: (package / "errors.py").unlink(), "ArtifactMismatch"),
        (lambda package: (package / "stale.py").touch(), "ArtifactMismatch"),
        (lambda package: (package / "_bundle/libbeta.so").write_text(""), "ArtifactMismatch"),
        (lambda package: (package / "_bundle.pub.pem").unlink(), "BadSignature"),
        (lambda package: next(package.parent.glob("*-info/att*")).unlink(), "BadSignature"),
    ],
)
def test_a_changed_installation_is_refused(cli, install, package_wheel, bundle, key, spoil, kind):
    spoil(install(package_wheel(key, bundle)))
    assert cli("verify", "--json").kinds == [kind]


def test_bytecode_and_a_copy_without_dist_info_are_no_fault(install, package_wheel, bundle, key):
    package = install(package_wheel(key, bundle))
    (package / "__pycache__").mkdir()
    (package / "__pycache__" / "errors.cpython-311.pyc").touch()
    assert kbuild.verify().name == "demo"
    shutil.rmtree(package.with_name("kbuild-0.1.dist-info"))
    assert kbuild.verify().name == "demo"


def test_a_bundle_that_packs_like_a_bomb_gives_a_wheel_that_verifies(
    package_wheel, key, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 1 << 20)
    bundle = make_bundle(tmp_path / "b", key, files={"include/blank.h": b" " * (2 << 20)})
    assert "alpha" in kbuild.verify(package_wheel(key, bundle), trust=key.public)
