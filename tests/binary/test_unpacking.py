"""Images past the allowance: their device data is passed over, and all else reads the same."""

import random
import subprocess
import tracemalloc

import pytest

from kbuild.binary import limits
from kbuild.binary.images import iter_kernels
from kbuild.binary.search import read_bare_fatbins
from kbuild.binary.unpacking import Unpacker
from kbuild.errors import InvalidArtifact
from tests.binary.conftest import gencode
from tests.support.fatbins import entry, ptx, wrap

TABLE = """__device__ char table[3 << 20] = {1};
__global__ void get(char* at) { *at = table[*at]; }"""


def with_table(values):
    return b".global .b8 table[] = {" + values + b"};\n" + ptx(["get"], "compute_80", (9, 0))


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_a_table_in_ptx_takes_no_memory(compression):
    text = with_table(b"255, " * (16 * limits.MIB))
    fatbin = wrap(entry("compute_80", text, compression=compression))
    tracemalloc.start()
    kernels = [name for _, name, _ in iter_kernels(fatbin, "fatbin", stored=1000)]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kernels == ["get"]
    assert peak < 4 * limits.MIB


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
@pytest.mark.parametrize("shift", range(4))
def test_the_text_around_a_table_is_kept(compression, shift, monkeypatch):
    chance = random.Random(shift)
    words = [chance.randbytes(chance.randrange(1, 200)).hex().encode() for _ in range(300)]
    text = b"".join(word * chance.choice([1, 1, 30]) for word in chance.choices(words, k=200))
    before = text[: 128 * 1024 - shift]  # so that the table opens where two chunks meet
    packed = entry(
        "compute_80", before + b"= {" + b"0, " * 300_000 + b"}" + text, (9, 0), compression
    )
    ((image,),) = (fatbin.entries for fatbin in read_bare_fatbins(memoryview(wrap(packed))))
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", image.size - 1)
    assert Unpacker(1)(image) == before + b"= {}" + text


@pytest.mark.parametrize("compression", ["lz4", "zstd"])
def test_a_stream_of_another_size_than_it_claims(compression):
    packed = entry("compute_80", with_table(b"0"), (9, 0), compression, claimed_size=limits.GIB)
    with pytest.raises(InvalidArtifact, match="does not decompress"):
        list(iter_kernels(wrap(packed), "fatbin"))


@pytest.mark.nvcc
@pytest.mark.parametrize("flags", ["--compress-mode=size", "--compress-mode=speed -rdc=true"])
def test_nvccs_table_is_no_bomb(toolkit_root, tmp_path, monkeypatch, flags):
    (tmp_path / "table.cu").write_text(TABLE)
    options = [*gencode("sm_80", "sm_100"), "-Xfatbin=-compress-all", *flags.split()]
    nvcc = [toolkit_root / "bin/nvcc", "-fatbin", "table.cu", *options]
    subprocess.run(nvcc, cwd=tmp_path, check=True)
    fatbin = (tmp_path / "table.fatbin").read_bytes()
    whole = list(iter_kernels(fatbin, "table"))
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", limits.MIB)
    assert list(iter_kernels(fatbin, "table", stored=1)) == whole
    assert len(whole) == 2
