"""Edited libraries, read beside the dynamic loader itself."""

import struct
import subprocess
import sys

import pytest

from kbuild.binary.library import read_library
from kbuild.binary.sections import read_elf
from kbuild.errors import InvalidArtifact
from tests.support.bundles import make_library
from tests.support.fatbins import container, link_library

NAMES = [f"function{number}" for number in range(12)]
SOURCE = "int puts(const char*);" + "".join(f'void {name}(void) {{ puts("x"); }}' for name in NAMES)
LOOK_UP = """import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
print(*(name for name in sys.argv[2:] if hasattr(library, name)))"""
DT_SYMENT, DT_RELAENT = 11, 9


def loaders_exports(data, folder):
    """None if it does not load."""
    (path := folder / "libedited.so").write_bytes(data)
    done = subprocess.run([sys.executable, "-Sc", LOOK_UP, path, *NAMES], capture_output=True)
    return None if done.returncode else set(done.stdout.decode().split())


def linked(folder, *flags):
    path = link_library(folder / "libdemo.so", container("sm_80"), source=SOURCE, flags=flags)
    return bytearray(path.read_bytes())


def section(data, name):
    return next(read_elf(memoryview(bytes(data))).named(name))


def section_headers(data):
    (table,), (count,) = struct.unpack_from("<Q", data, 40), struct.unpack_from("<H", data, 60)
    return range(table, table + 64 * count, 64)


def load_headers(data):
    (count,) = struct.unpack_from("<H", data, 56)
    return [at for at in range(64, 64 + 56 * count, 56) if data[at : at + 4] == b"\1\0\0\0"]


def add(data, place, amount, form="<Q"):
    struct.pack_into(form, data, place, struct.unpack_from(form, data, place)[0] + amount)


def strip_sections(data):
    del data[section_headers(data).start :]
    data[40:48], data[58:64] = bytes(8), bytes(6)


def cut_the_section_table(data):
    del data[-100:]


def halve_every_section(data):
    for at in section_headers(data)[1:-1]:
        struct.pack_into("<Q", data, at + 32, struct.unpack_from("<Q", data, at + 32)[0] // 2)


def unname_every_section(data):
    for at in section_headers(data)[:-1]:
        data[at : at + 8] = bytes(8)


LIES = [strip_sections, cut_the_section_table, halve_every_section, unname_every_section]


@pytest.mark.parametrize("lie", LIES)
def test_section_headers_hide_nothing_of_a_unit(lie, tmp_path):
    data = bytearray(make_library("alpha", [], source=SOURCE, variants={"f16": {}}))
    truth = read_library(bytes(data), "unit")
    lie(data)
    read = read_library(data, "unit")
    assert loaders_exports(data, tmp_path) == set(NAMES)
    for fact in ("soname", "exports", "needed", "symbol_versions", "notes", "images"):
        assert getattr(read, fact) == getattr(truth, fact) != ()


@pytest.mark.nvcc
@pytest.mark.slow
@pytest.mark.parametrize("lie", LIES)
@pytest.mark.parametrize("name", ["mixed", "rdc_mixed", "rdc_unlinked"])
def test_section_headers_change_nothing_of_nvccs_output(compiled, name, lie):
    data = bytearray(compiled[name].read_bytes())
    truth = read_library(bytes(data), name)
    lie(data)
    assert read_library(data, name) == truth


@pytest.mark.nvcc
@pytest.mark.slow
def test_a_damaged_fatbin_is_not_taken_for_data(compiled):
    data = bytearray(compiled["mixed"].read_bytes())
    data[data.rindex(b"\x50\xed\x55\xba\1\0\x10\0")] = 0
    strip_sections(data)
    with pytest.raises(InvalidArtifact, match="no fatbin at byte"):
        read_library(data, "mixed")


def rename_a_symbol(data, table):
    data[data.index(b"function3")] = ord("F")


def empty_a_bucket(data, table):
    words = memoryview(data)[table.offset : table.offset + table.size].cast("I")
    first = 4 + 2 * words[2] if table.name == ".gnu.hash" else 2
    for bucket in range(first, first + words[0], 2):
        words[bucket] = 0


def clear_the_filter(data, table):
    data[table.offset + 16 : table.offset + 22] = bytes(6)


def hide_symbols(data, table):
    symbols = section(data, ".dynsym")
    rows = range(symbols.offset, symbols.offset + symbols.size, 24)
    first, second, *_ = (row for row in rows if any(data[row + 6 : row + 8]))  # defined ones
    data[first + 5] = 2  # hidden
    data[second + 4] = 2  # local


@pytest.mark.parametrize(
    ("style", "edit"),
    [
        *(("gnu", e) for e in (rename_a_symbol, empty_a_bucket, clear_the_filter, hide_symbols)),
        *(("sysv", edit) for edit in (empty_a_bucket, hide_symbols)),
    ],
)
def test_an_export_is_what_the_loader_finds(style, edit, tmp_path):
    data = linked(tmp_path, f"-Wl,--hash-style={style}")
    assert {export.name for export in read_library(bytes(data), "demo").exports} == set(NAMES)
    edit(data, section(data, ".gnu.hash" if style == "gnu" else ".hash"))
    found = loaders_exports(data, tmp_path)
    assert found < set(NAMES)
    assert {export.name for export in read_library(data, "demo").exports} == found


def test_imports_are_seen_in_a_library_that_exports_nothing(tmp_path):
    source = "void aoti_torch_x(void); __attribute__((constructor)) static void f(void) "
    path = link_library(tmp_path / "_C.so", source=source + "{ aoti_torch_x(); }")
    assert read_library(path.read_bytes(), "_C.so").torch_symbols == ("aoti_torch_x",)


def test_the_count_of_versions_hides_no_floor(tmp_path):
    data = linked(tmp_path)
    truth = read_library(bytes(data), "demo").symbol_versions
    struct.pack_into("<H", data, section(data, ".gnu.version_r").offset + 2, 0)
    assert read_library(data, "demo").symbol_versions == truth != ()


def drop_the_dynamic_segment(data):
    data[data.index(b"\2\0\0\0\6\0\0\0", 64)] = 0


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda data: add(data, load_headers(data)[-1] + 8, -16), "not page-aligned"),
        (lambda data: add(data, load_headers(data)[-1] + 8, 1 << 20), "cut short"),
        (lambda data: add(data, load_headers(data)[-1] + 40, 1 << 60), "bad size"),
        (lambda data: add(data, load_headers(data)[2] + 16, -8192), "overlap"),
        (lambda data: add(data, 7, 9, "B"), "not for Linux"),
        (lambda data: add(data, 16, 1, "<H"), "neither a library nor a program"),
        (lambda data: add(data, 54, 8, "<H"), "header is damaged"),
        (lambda data: struct.pack_into("<H", data, 56, 0), "no loadable segment"),
        (drop_the_dynamic_segment, "no dynamic segment"),
    ],
)
def test_what_the_loader_cannot_map_is_refused(edit, message, tmp_path):
    edit(data := linked(tmp_path))
    assert not loaders_exports(data, tmp_path)
    with pytest.raises(InvalidArtifact, match=message):
        read_library(data, "demo")


@pytest.mark.parametrize("tag", [DT_SYMENT, DT_RELAENT])
def test_entries_of_another_size_are_refused(tag, tmp_path):
    data = linked(tmp_path)
    add(data, data.index(struct.pack("<QQ", tag, 24), section(data, ".dynamic").offset) + 8, 8)
    with pytest.raises(InvalidArtifact, match="ENT is 32, not 24"):
        read_library(data, "demo")
