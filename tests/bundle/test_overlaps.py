"""Commands that read a bundle while a rebuild replaces it."""

import threading
from pathlib import Path

import pytest

import kbuild
from kbuild.bundle import writer
from kbuild.files import sets
from kbuild.files.atomic import locked
from tests.support.bundles import make_bundle, make_library

A_MOMENT = 0.2  # in seconds; a slower machine only makes the overlap less close


@pytest.fixture
def rebuild_midway(bundle, key, monkeypatch):
    """A thread that rebuilds the bundle as 2.0, once a reader gets to its second library."""
    contents = {"version": "2.0", "gamma": make_library("gamma")}
    rebuild = threading.Thread(target=make_bundle, args=(bundle, key), kwargs=contents)
    read = sets._chunks

    def chunks(folder, name, size):
        if name == "libbeta.so" and rebuild.ident is None:
            rebuild.start()
            rebuild.join(A_MOMENT)
        return read(folder, name, size)

    monkeypatch.setattr(sets, "_chunks", chunks)
    return rebuild


@pytest.mark.parametrize("command", ["verify", "merge", "wheel", "sign"])
def test_a_reader_sees_one_bundle(cli, bundle, key, rebuild_midway, tmp_path_factory, command):
    signing = ("--key", key.private)
    flags = {"verify": (), "sign": signing}.get(
        command, (*signing, "--out", tmp_path_factory.mktemp("elsewhere") / "out")
    )
    outcome = cli(command, bundle, "--trust", key.public, *flags)
    rebuild_midway.join()
    assert outcome.status == 0, outcome.stderr
    assert kbuild.verify(bundle, trust=key.public).version == "2.0"


def test_a_reader_waits_out_the_two_renames_of_a_file_system_with_no_exchange(
    bundle, key, monkeypatch
):
    seen, rename = [], Path.rename
    reader = threading.Thread(target=lambda: seen.append(kbuild.verify(bundle, trust=key.public)))

    def read_in_the_gap(source, target):
        if not bundle.exists():
            reader.start()
            reader.join(A_MOMENT)
        return rename(source, target)

    monkeypatch.setattr(writer, "exchange", lambda first, second: False)
    monkeypatch.setattr(Path, "rename", read_in_the_gap)
    make_bundle(bundle, key, version="2.0")
    reader.join()
    assert [each.version for each in seen] == ["2.0"]


@pytest.mark.timeout(60)
def test_an_undisturbed_reader_waits_for_no_lock(bundle, key):
    with locked(bundle.parent):
        assert kbuild.verify(bundle, trust=key.public).version == "1.0"
