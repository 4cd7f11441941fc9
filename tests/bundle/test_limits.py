"""Input past a limit is refused by name, within a cap on memory and on processor time."""

import json
import os
import subprocess
import sys
import zipfile

import pytest

from kbuild.files.sets import MAX_DEPTH, MAX_FILES
from tests.support.bundles import sign_as_it_is

pytestmark = pytest.mark.slow

CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (200 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
from kbuild.cli.main import main
main()
"""


@pytest.fixture
def refusal(key):
    def run(path):
        command = [sys.executable, "-c", CAPPED, "verify", path, "--trust", key.public, "--json"]
        result = subprocess.run(command, capture_output=True)
        assert result.returncode == 1
        [error] = json.loads(result.stdout)["errors"]
        return f"{error['kind']}: {error['message']}"

    return run


@pytest.mark.parametrize(
    ("name", "size", "says"),
    [
        ("libalpha.so", 1 << 40, "InvalidArtifact: the bundle: it is larger than the limit"),
        ("libalpha.so", 256 << 20, "ArtifactMismatch: libalpha.so: its sha256"),
        (
            "attestation.json",
            1 << 40,
            "BadSignature: attestation.json: it is larger than the limit",
        ),
    ],
)
def test_a_huge_file_is_never_held_in_memory(refusal, bundle, name, size, says):
    os.truncate(bundle / name, size)
    assert refusal(bundle).startswith(says)


def test_a_compression_bomb(refusal, wheel):
    with zipfile.ZipFile(wheel, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("demo_kernels/bomb", bytes(80 << 20))
    assert "compression bomb" in refusal(wheel)


def test_too_many_files(refusal, bundle):
    for number in range(MAX_FILES):
        os.link(bundle / "demo.pc", bundle / "include" / str(number))
    assert f"limit of {MAX_FILES} files" in refusal(bundle)


def test_folders_nested_too_deeply(refusal, bundle):
    bundle.joinpath(*"d" * MAX_DEPTH).mkdir(parents=True)
    assert f"limit of {MAX_DEPTH} folders" in refusal(bundle)


@pytest.mark.parametrize(
    "text",
    ['{"x": ' + "[" * 1_000_000, '{"signatures": [' + '{"keyid":"","sig":""},' * 1_400_000],
    ids=["nested", "endless signatures"],
)
def test_an_envelope_made_to_exhaust_its_reader(refusal, bundle, text):
    (bundle / "attestation.json").write_text(text)
    assert refusal(bundle).startswith("BadSignature")


@pytest.mark.parametrize(
    ("text", "says"),
    [("x = " + "[" * 100_000, "not a manifest"), (" " * (9 << 20), "larger than the limit")],
    ids=["nested", "large"],
)
def test_a_signed_manifest_made_to_exhaust_its_reader(refusal, bundle, key, text, says):
    (bundle / "alpha.manifest.toml").write_text(text)
    sign_as_it_is(bundle, key)
    assert says in refusal(bundle)
