"""Nothing is lost: a bundle is replaced whole or not at all, and only a bundle is replaced."""

import itertools
import os
import subprocess
import sys

import pytest

import kbuild
from kbuild.bundle import writer
from kbuild.bundle.writer import check_destination
from kbuild.errors import InvalidUsage, WriteFailed
from tests.support.bundles import make_bundle, make_library


@pytest.fixture
def scenario(tmp_path, key, pytestconfig):
    def run(name):
        program = [sys.executable, "-m", "tests.bundle.disturbed_writes", name]
        arguments = [tmp_path / "out", key.private, key.public]
        return subprocess.check_output([*program, *arguments], cwd=pytestconfig.rootpath, text=True)

    return lambda name: run(name).split()


def phases(versions):
    return [version for version, _ in itertools.groupby(versions)]


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_the_old_bundle_or_the_new(scenario):
    versions = scenario("killed_at_every_step")
    assert phases(versions) in (["old", "new"], ["old", "old-aside", "new"])
    assert min(versions.count("old"), versions.count("new")) > 10


@pytest.mark.slow
def test_where_folders_cannot_be_exchanged_the_old_bundle_stays_whole_beside(scenario):
    assert phases(scenario("killed_without_an_exchange")) == ["old", "old-aside", "new"]


@pytest.mark.slow
def test_a_kill_while_signing_leaves_a_bundle_that_verifies(scenario):
    assert phases(scenario("killed_while_signing")) == ["old"]


@pytest.mark.slow
def test_a_full_disk_leaves_the_old_bundle_and_no_litter(scenario):
    assert scenario("short_of_space") == ["old", "out", "new"]


@pytest.mark.slow
def test_of_two_writers_at_once_one_wins_whole(scenario):
    assert scenario("racing") in (["a.9", "out"], ["b.9", "out"])


def test_an_interrupt_leaves_the_old_bundle_and_no_litter(bundle, key, monkeypatch):
    def interrupt(*folders):
        raise KeyboardInterrupt

    before = snapshot(bundle.parent)
    monkeypatch.setattr(writer, "exchange", interrupt)
    with pytest.raises(KeyboardInterrupt):
        make_bundle(bundle, key, version="2")
    assert snapshot(bundle.parent) == before


def _a_file(out):
    out.rename(out.with_name("aside"))
    out.write_text("precious")


@pytest.mark.parametrize(
    ("arrange", "says"),
    [
        (lambda out: (out / "attestation.json").unlink(), "is not a bundle"),
        (lambda out: (out / "attestation.json").write_text("{}"), "cannot be read as a bundle"),
        (lambda out: (out / "notes.txt").write_text("precious"), "notes.txt is no part"),
        (lambda out: (out / "include" / "mine.h").write_text("precious"), "mine.h is no part"),
        (lambda out: (out / "link").symlink_to(out.parent / "x"), "link is no part"),
        (_a_file, "is not a folder"),
    ],
)
def test_what_is_not_a_bundle_is_never_deleted(bundle, key, arrange, says):
    arrange(bundle)
    before = snapshot(bundle.parent)
    with pytest.raises(InvalidUsage, match=says):
        check_destination(bundle)
    with pytest.raises(InvalidUsage, match=says):
        make_bundle(bundle, key, version="2")
    assert snapshot(bundle.parent) == before


def test_the_current_folder_is_not_replaced(tmp_path, key, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidUsage, match="current folder"):
        make_bundle(tmp_path.relative_to(tmp_path), key)


def test_a_destination_below_a_file_is_refused_beforehand(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(WriteFailed, match="Not a directory"):
        check_destination(tmp_path / "file" / "out")


def test_a_damaged_bundle_and_its_former_units_are_replaced(bundle, key):
    (bundle / "libalpha.so").write_bytes(b"")
    (bundle / "demo.pc").unlink()
    make_bundle(bundle, key, gamma=make_library("gamma"))
    assert [unit.name for unit in kbuild.verify(bundle, trust=key.public)] == ["gamma"]


def test_an_empty_folder_is_filled_and_a_link_to_it_stays_a_link(tmp_path, key):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    make_bundle(tmp_path / "link", key)
    assert (tmp_path / "link").is_symlink()
    assert kbuild.verify(tmp_path / "real", trust=key.public).name == "demo"


def test_writing_the_same_bundle_again_touches_nothing(tmp_path, key):
    library = make_bundle(tmp_path / "b", key) / "libalpha.so"
    os.utime(library, (0, 0))
    make_bundle(tmp_path / "b", key)
    assert library.stat().st_mtime == 0
