"""Pinned sources, from a package index on loopback."""

import io
import socket
import tarfile
import zipfile

import pytest

from kbuild.builder.cache import Cache
from kbuild.builder.sources import archive
from kbuild.builder.sources.archive import UnsafeArchive, unpack
from kbuild.builder.sources.derive import with_derived_files
from kbuild.builder.sources.pip_settings import read_pip_settings
from kbuild.builder.tree import SourceTree
from kbuild.errors import InvalidRecipe
from kbuild.recipe.reader import load_recipe
from tests.support.index import empty_index, pip_config  # noqa: F401
from tests.support.programs import run
from tests.support.projects import sha256


def tar_of(files, *more_members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
        for member in more_members:
            tar.addfile(member)
    return buffer.getvalue()


SDIST = tar_of(
    {
        "up-1.0/src/value.h": "#define VALUE 6 * 7\n#include <torch/all.h>\n",
        "up-1.0/LICENSE": "Some terms.",
        "up-1.0/setup.py": "raise SystemExit('never run')",
    }
)
PIN = f"""
[pins.up]
package = "up"
version = "1.0"
sha256 = "{sha256(SDIST)}"
keep = ["src"]
license_files = ["LICENSE"]
"""
DERIVED = '[[derived]]\nsource = "@up/src/value.h"\n[[derived.edits]]\nwhy = "A test."\n'


pytestmark = pytest.mark.usefixtures("pip_config")


@pytest.fixture
def index(empty_index):  # noqa: F811
    """The folder of the package `up`."""
    return empty_index.add("up-1.0.tar.gz", SDIST).parent


@pytest.fixture
def pinned(project):
    edit = DERIVED + 'find = "#include <torch"\ncut = true'
    return project.replace('["include"]', '["@up/src"]').extend(PIN + edit)


@pytest.mark.slow
def test_a_build_downloads_derives_and_ships_the_licence(pinned, index):
    pinned.build()
    assert pinned.call() == 42
    assert (pinned.out / "licenses/up/LICENSE").read_text() == "Some terms."
    assert sha256(SDIST) in (pinned.out / "sbom.cdx.json").read_text()
    (index / "up-1.0.tar.gz").unlink()
    assert pinned.build().compiled == ()


@pytest.mark.slow
def test_a_vendored_folder_builds_with_the_index_gone(pinned, index, cli, tmp_path):
    assert cli("vendor", tmp_path / "vendor", "--recipe", pinned.recipe).status == 0
    (index / "up-1.0.tar.gz").unlink()
    assert cli("vendor", tmp_path / "vendor", "--recipe", pinned.recipe).status == 0
    pinned.build(sources=tmp_path / "vendor")
    assert pinned.call() == 42


@pytest.mark.slow
def test_an_unpacked_pin_that_was_edited_is_put_right_and_clear_drops_it(pinned, index, cli):
    pinned.build()
    (index / "up-1.0.tar.gz").unlink()
    (header,) = Cache().folder.rglob("value.h")
    header.chmod(0o644)
    header.write_text("#define VALUE 6 * 8\n")
    assert pinned.answer() == 42
    cli("cache", "clear")
    assert not header.exists()


def test_a_folder_that_a_build_holds_is_not_pruned(project):
    cache, key = Cache(), "a" * 64
    with cache.holding(key, lambda: {"a/b.h": b"text"}):
        cache.prune(0)
        assert (cache.folder_of(key) / "a/b.h").read_bytes() == b"text"


@pytest.mark.slow
def test_a_pinned_wheel_gives_headers_and_libraries(project, empty_index, tmp_path):  # noqa: F811
    (tmp_path / "six.c").write_text("int six(void) { return 6; }")
    run("sh", "-c", "gcc -c -fPIC six.c && ar rc libsix.a six.o", cwd=tmp_path)
    with zipfile.ZipFile(wheel := tmp_path / "up-1.0-py3-none-any.whl", "w") as zipped:
        zipped.writestr("up-1.0.dist-info/WHEEL", "")
        zipped.writestr("up/include/value.h", "int six(void);\n#define VALUE six() * 7\n")
        zipped.write(tmp_path / "libsix.a", "up/lib/libsix.a")
    # This index lists no digests, so the pinned file must be told from its neighbours.
    empty_index.add("up-1.0.tar.gz", SDIST)
    empty_index.add(wheel.name, wheel.read_bytes())
    project.replace('["include"]', '["@up/up/include"]')
    project.extend('library_dirs = ["@up/up/lib"]\nlibraries = ["six"]')
    pin = f'[pins.up]\npackage = "up"\nversion = "1.0"\nsha256 = "{sha256(wheel.read_bytes())}"'
    assert project.extend(pin).answer() == 42


def test_a_pin_may_be_a_url(pinned, index, cli, tmp_path):
    pinned.replace('package = "up"', f'url = "{(index / "up-1.0.tar.gz").as_uri()}"')
    cli("vendor", tmp_path / "vendor", "--recipe", pinned.recipe)
    assert [path.read_bytes() for path in (tmp_path / "vendor").iterdir()] == [SDIST]


def test_other_bytes_than_the_pin_are_refused(pinned, index, cli, tmp_path):
    (index / "up-1.0.tar.gz").write_bytes(SDIST + b"\0")
    outcome = cli("vendor", tmp_path / "vendor", "--recipe", pinned.recipe)
    assert outcome.status == 1
    assert f"but the recipe pins {sha256(SDIST)}" in outcome.stderr
    assert not (tmp_path / "vendor").exists()


def test_with_the_index_down_the_message_names_vendor_and_no_password(pinned, cli, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}")
        outcome = cli("build", *pinned.arguments)
    assert outcome.status == 1
    assert "`kbuild vendor" in outcome.stderr
    assert "secret" not in outcome.stderr


def test_a_vendored_folder_without_the_pin_is_not_made_up_for(pinned, index, cli, tmp_path):
    outcome = cli("build", *pinned.arguments, "--sources", tmp_path, "--json")
    assert outcome.kinds == ["SourceUnavailable"]


def test_pips_environment_wins_over_its_sections(pip_config, monkeypatch):  # noqa: F811
    pip_config.write_text("\ufeff[install]\ntimeout = 2\n[global]\ntimeout = 1\nno_index = on\n")
    assert read_pip_settings() == {"timeout": "2", "no-index": "on"}
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "3")
    assert read_pip_settings()["timeout"] == "3"


def member(name, kind=tarfile.REGTYPE, **fields):
    made = tarfile.TarInfo(name)
    made.type = kind
    for field, value in fields.items():
        setattr(made, field, value)
    return made


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (tar_of({"top/../../evil": ""}), "leaves the archive"),
        (tar_of({"/etc/evil": ""}), "leaves the archive"),
        (tar_of({"a/x": "", "b/x": ""}), "one top folder"),
        (SDIST[:60], "no sound tar or zip"),
        (member("top/bomb", size=2**32).tobuf() + bytes(1024), "bytes to keep"),
    ],
    ids=["up", "absolute", "two tops", "cut", "bomb"],
)
def test_an_unsafe_archive_is_refused(data, cause):
    with pytest.raises(UnsafeArchive, match=cause):
        unpack(data, [])


def test_too_many_members_are_refused(monkeypatch):
    monkeypatch.setattr(archive, "MAX_MEMBERS", 2)
    with pytest.raises(UnsafeArchive, match="more than 2 members"):
        unpack(SDIST, [])


def test_only_regular_files_that_are_kept_come_out():
    link = member("top/src/link", tarfile.SYMTYPE, linkname="/etc/passwd")
    files = {"top/src/a.h": "a", "top/srcs/b.h": "b"}
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as file:
        for name, text in files.items():
            file.writestr(name, text)
    for data in (tar_of(files, link, member("top/src/pipe", tarfile.FIFOTYPE)), zipped.getvalue()):
        assert unpack(data, ["src"]) == {"src/a.h": b"a"}


def derive(project, edit):
    recipe = load_recipe(project.extend(PIN + DERIVED + edit).recipe)
    (text,) = with_derived_files(recipe, "up", {"src/value.h": b"a-b-c-d"}).values()
    return text


@pytest.mark.parametrize(
    ("edit", "result"),
    [("", b"a+b+c+d"), ("only = 2", b"a-b+c-d"), ("only = 2\ncut = true", b"a-b+")],
)
def test_an_edit_replaces_all_one_or_the_rest(project, edit, result):
    assert derive(project, f'find = "-"\ncount = 3\nreplace = "+"\n{edit}') == result


def test_an_anchor_with_another_count_is_refused_with_its_place(project):
    with pytest.raises(
        InvalidRecipe, match=r"derived\[0\]\.edits\[0\]: '-' occurs 3 times .* not 1"
    ):
        derive(project, 'find = "-"')


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("src/**/*.cu", "a b c"),
        ("src/*/*.cu", "b"),
        ("**/y/*", "c"),
        ("src/**", "a b c d"),
        ("*.cu", ""),
    ],
)
def test_a_glob_means_the_same_in_a_pin_and_on_disk(project, pattern, found):
    files = dict.fromkeys(["src/a.cu", "src/x/b.cu", "src/x/y/c.cu", "src/d.h"], b"")
    tree = SourceTree(project.write(files).folder, {"up": project.folder})
    for written in (pattern, f"@up/{pattern}"):
        assert sorted(file.stem for file in tree.matches(written)) == found.split()
