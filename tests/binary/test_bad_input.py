"""Damage, limits, bombs and seeded mutations: an answer or a named error, and soon."""

import random
import resource
import struct
import subprocess
import sys
import zipfile
from collections import Counter

import pytest

import kbuild
from kbuild.binary import limits
from kbuild.binary.images import kernel_names
from kbuild.binary.library import read_library
from kbuild.binary.sections import read_elf
from kbuild.cli.inspect_text import describe
from kbuild.errors import InvalidArtifact, UnreadableInput
from kbuild.inspection.examine import examine
from kbuild.inspection.report import Inspection
from kbuild.inspection.sources import Found
from kbuild.targets.gpus import parse_driver, parse_gpu
from tests.support.fatbins import container, cubin, entry, link_library, wrap
from tests.support.wheels import write_wheel

SOURCE = "int puts(const char*); void demo(void) { puts(0); }"
EXTREMES = [0, 1, 0x7F, 0xFF, 0xFFFF, 2**31, 2**32 - 1, 2**63 - 1, 2**64 - 1]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    kinds = (None, "lz4", "zstd")
    containers = [container("sm_80", "compute_80", compression=kind) for kind in kinds]
    path = tmp_path_factory.mktemp("sample") / "libdemo.so"
    return link_library(path, *containers, container("sm_90a"), source=SOURCE).read_bytes()


def patched(data, offset, form, value):
    data = bytearray(data)
    struct.pack_into(form, data, offset, value)
    return data


def start_of(data, name):
    (section,) = read_elf(memoryview(data)).named(name)
    return section.offset


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: b"version https://git-lfs", "not an ELF file"),
        (lambda data: data[:30], "cut short"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: patched(data, 4, "B", 1), "not 64-bit"),
        (lambda data: cubin(["kernel"], (12, 0)), "bare cubin"),
        (lambda data: patched(data, start_of(data, ".nv_fatbin"), "B", 1), "no fatbin at byte"),
        (lambda data: patched(data, start_of(data, ".nv_fatbin") + 4, "B", 2), "version 2"),
        (lambda data: patched(data, start_of(data, ".nv_fatbin") + 8, "<Q", 2**40), "cut short"),
        (lambda data: patched(data, start_of(data, ".nv_fatbin") + 20, "<I", 0), "too short"),
        (lambda data: data.replace(b"\x28\xb5\x2f\xfd", b"junk"), "does not decompress"),
        (lambda data: patched(data, start_of(data, ".gnu.version_r"), "<H", 65535), "versions"),
    ],
)
def test_damage_is_named(sample, damage, message):
    with pytest.raises(InvalidArtifact, match=f"libdemo.so: .*{message}"):
        read_library(damage(sample), "libdemo.so")


@pytest.mark.parametrize(
    ("limit", "what"),
    [
        ("TABLE_BYTES", "bytes of dynamic tables"),
        ("SYMBOLS", "dynamic symbols"),
        ("DYNAMIC_ENTRIES", "(symbol versions|dynamic entries)"),
        ("CONTAINERS", "fatbin containers"),
        ("IMAGES", "GPU images"),
        ("IMAGE_BYTES", "bytes in its sm_80 image"),
    ],
)
def test_limits(sample, monkeypatch, limit, what):
    monkeypatch.setattr(limits, limit, 3)
    with pytest.raises(InvalidArtifact, match=f"{what}, and kbuild reads at most 3"):
        read_library(sample, "libdemo.so")


def test_the_limit_on_a_cubins_sections(monkeypatch):
    monkeypatch.setattr(limits, "SECTIONS", 2)
    with pytest.raises(InvalidArtifact, match="3 sections, and kbuild reads at most 2"):
        kernel_names(container("sm_80"), "fatbin")


def test_the_dynamic_tables_and_their_names_share_one_limit(tmp_path, monkeypatch):
    source = "".join(f"int {letter * 10_000};" for letter in "abc")
    data = link_library(tmp_path / "libdemo.so", source=source).read_bytes()
    monkeypatch.setattr(limits, "TABLE_BYTES", 45_000)  # more than any one table
    with pytest.raises(InvalidArtifact, match="bytes of dynamic tables"):
        read_library(data, "libdemo.so")


def test_one_section_listed_many_times(sample):
    (table,) = struct.unpack_from("<Q", sample, 40)
    names = [section.name for section in read_elf(memoryview(sample)).sections]
    start = table + 64 * names.index(".nv_fatbin")
    assert len(sample) == table + 64 * len(names)
    data = patched(sample + sample[start : start + 64] * 1000, 60, "<H", len(names) + 1000)
    assert read_library(data, "libdemo.so") == read_library(sample, "libdemo.so")


def test_symbols_that_all_share_one_long_name(tmp_path):
    source = "".join(f"int s{n};" for n in range(500)) + f"int {'x' * 50_000};"
    data = bytearray(link_library(tmp_path / "libdemo.so", source=source).read_bytes())
    (symbols,) = read_elf(memoryview(data)).named(".dynsym")
    long_name = data.index(b"x" * 50_000) - start_of(data, ".dynstr")
    for place in range(symbols.offset, symbols.offset + symbols.size, 24):
        struct.pack_into("<I", data, place, long_name)
    with pytest.raises(InvalidArtifact, match="same bytes over and over"):
        read_library(data, "libdemo.so")


def zipped_zeros(folder):
    with (
        zipfile.ZipFile(folder / "bomb.whl", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as wheel,
        wheel.open("libbomb.so", "w") as member,
    ):
        member.writelines(bytes(limits.MIB) for _ in range(300))
    return folder / "bomb.whl"


def image_of_zeros(folder, claimed_size=None):
    image = entry("sm_80", bytes(300 * limits.MIB), compression="zstd", claimed_size=claimed_size)
    return link_library(folder / "libbomb.so", wrap(image))


def image_of_zeros_in_a_large_library(folder):
    with image_of_zeros(folder).open("ab") as library:
        library.write(bytes(limits.MIB))
    return folder / "libbomb.so"


def many_small_images(folder):
    image = entry("sm_80", cubin(["kernel"], (12, 0)) + bytes(8 * limits.MIB), compression="zstd")
    return link_library(folder / "libbomb.so", wrap(*[image] * 200))


def compression_in_compression(folder, compression):
    """Each of the two layers keeps to the limit."""
    image = entry("compute_80", b" " * (300 * limits.MIB), compression=compression)
    source = "char padding[4 << 20] = {1};"
    library = link_library(folder / "libbomb.so", wrap(image), source=source)
    return write_wheel(folder / "bomb.whl", {"libbomb.so": library.read_bytes()})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (zipped_zeros, "compression bomb"),
        (image_of_zeros, "compression bomb"),
        (image_of_zeros_in_a_large_library, "past the limit of 200 times"),
        (lambda folder: compression_in_compression(folder, "zstd"), "compression bomb"),
        (lambda folder: compression_in_compression(folder, "lz4"), "compression bomb"),
        (many_small_images, "compression bomb"),
        (lambda folder: image_of_zeros(folder, claimed_size=1000), "does not decompress"),
    ],
)
def test_a_bomb_is_refused_under_a_cap_on_memory_and_time(tmp_path, make, message):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (250 * limits.MIB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (5, 5))

    command = [sys.executable, "-m", "kbuild", "inspect", "--kernels", make(tmp_path)]
    result = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
    assert result.returncode == 2
    assert message in result.stderr


def mutate(data, spans, generator):
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 8])):
        start, size = generator.choice(spans)
        place = start + generator.randrange(size)
        width = generator.choice([1, 2, 4, 8])
        value = generator.choice([*EXTREMES, generator.getrandbits(64), data[place] ^ 1])
        place -= place % width
        data[place : place + width] = value.to_bytes(8, "little")[:width]
    return data[: generator.randrange(len(data))] if generator.random() < 0.03 else data


def outcomes_of_mutations(data, seeds):
    """Mutations go where the readers look: headers, tables and GPU code."""
    (table,) = struct.unpack_from("<Q", data, 40)
    read = (".dyn", ".gnu.hash", ".gnu.version_r", ".rela", ".shstrtab", ".nv", "__nv")
    sections = read_elf(memoryview(data)).sections
    spans = [(0, 64), (64, 56 * 9), *[(table, len(data) - table)] * 3]
    spans += [(one.offset, one.size) for one in sections if one.name.startswith(read)]
    spans += [(one.offset, one.size) for one in sections if "fatbin" in one.name] * 4
    gpus, driver = [parse_gpu("A100"), parse_gpu("T4")], parse_driver("13.0")
    outcomes = Counter()
    for seed in seeds:
        try:
            mutant = mutate(data, spans, random.Random(seed))
            report = examine(Found(f"seed {seed}", mutant), gpus, driver, with_kernels=True)
        except InvalidArtifact:
            outcomes["refused"] += 1
        else:
            assert describe(Inspection(gpus=(), driver=None, libraries=(report,), skipped=()))
            outcomes["answered"] += 1
    return outcomes


@pytest.mark.slow
def test_mutations_of_a_library(sample):
    outcomes = outcomes_of_mutations(sample, range(600))
    assert min(outcomes["refused"], outcomes["answered"]) > 50


@pytest.mark.slow
@pytest.mark.nvcc
@pytest.mark.parametrize("name", ["mixed", "rdc"])
def test_mutations_of_nvccs_output(compiled, monkeypatch, name):
    # A process for each mutant would be most of the time.
    monkeypatch.setattr("kbuild.binary.demangle.demangle", lambda names: {n: n for n in names})
    outcomes = outcomes_of_mutations(compiled[name].read_bytes(), range(250))
    assert min(outcomes["refused"], outcomes["answered"]) > 30


@pytest.mark.slow
def test_mutations_of_a_wheel(sample, tmp_path):
    path = write_wheel(tmp_path / "demo.whl", {"demo/libdemo.so": sample, "demo/é.py": b""})
    data = path.read_bytes()
    directory = data.index(b"PK\1\2")
    spans = [(0, 64), (0, len(data)), *[(directory, len(data) - directory)] * 3]
    outcomes = Counter()
    for seed in range(400):
        path.write_bytes(mutate(data, spans, random.Random(seed)))
        try:
            outcomes["answered"] += bool(describe(kbuild.inspect(path)))
        except UnreadableInput:
            outcomes["refused"] += 1
    assert min(outcomes["refused"], outcomes["answered"]) > 30
