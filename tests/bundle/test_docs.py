"""The examples of docs/bundles.md print what the page says, and its tables match the code."""

import re
import shlex
import subprocess
import sys

from kbuild.bundle import layout
from kbuild.bundle.manifest import Manifest
from kbuild.files.sets import MAX_DEPTH, MAX_FILES
from kbuild.trust import envelope, keys
from kbuild.trust.statement import MAX_BUNDLE_BYTES
from tests.support.bundles import make_bundle, make_library
from tests.support.manual import blocks, page

PAGE = page("docs/bundles.md")


def section(heading):
    return PAGE.partition(f"# {heading}\n")[2].partition("\n#")[0]


def general(text):
    return re.sub(r"\b[0-9a-f]{16,}\b|manylinux\w+", "...", text)


def test_the_examples_run_in_order(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_bundle(tmp_path / "bundle", None, saxpy=make_library("saxpy", ["demo_saxpy"]))
    session = "".join(blocks("docs/bundles.md", "console"))
    examples = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", session, re.MULTILINE)
    assert len(examples) == PAGE.count("\n$ ")

    for line, shown in examples:
        program, *arguments = shlex.split(line)
        if program == "kbuild":
            outcome = cli(*arguments)
            printed = outcome.stdout + outcome.stderr
        else:
            program = sys.executable if program == "python" else program
            printed = subprocess.check_output([program, *arguments], text=True)
        assert general(printed) == general(shown), line


def test_every_key_of_a_manifest_is_described():
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", section("Manifests"), re.MULTILINE))
    assert set(re.findall(r"\w+", first_cells)) == set(Manifest.__struct_fields__)


def test_the_limits_are_those_of_the_code():
    assert re.findall(r"\| (\d.*) \|", section("Limits")) == [
        f"{MAX_FILES:,}",
        f"{MAX_DEPTH}",
        f"{MAX_BUNDLE_BYTES >> 30} GiB",
        f"{envelope.MAX_ATTESTATION_BYTES >> 20} MiB, {envelope.MAX_SIGNATURES} signatures",
        f"{layout.MAX_MANIFEST_BYTES >> 20} MiB",
        f"{keys.MAX_KEY_FILE_BYTES >> 20} MiB",
    ]
