import os
import re

import pytest

import kbuild
from tests.support.fatbins import container, cubin, link_library
from tests.support.wheels import write_wheel

CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    from_12_9 = {"toolkit": (12, 9), "ptx_version": (8, 8)}
    libraries = {
        "no_ptx": [container("sm_80", "sm_90a")],
        "with_ptx": [container("sm_80", "compute_80", kernels=["_Z5scalePfi"], **from_12_9)],
        "uneven": [container("sm_80", "sm_90"), container("sm_90a", kernels=["_Z5wgmmav"])],
        "stub": [container("sm_75", kernels=[])],
        "cpu": [],
    }
    return {name: link_library(folder / f"lib{name}.so", *code) for name, code in libraries.items()}


@pytest.fixture
def wheel(tmp_path, built):
    members = {
        "demo/__init__.py": b"",
        "demo/_C.abi3.so": built["with_ptx"].read_bytes(),
        "demo/libcpu.so": built["cpu"].read_bytes(),
        "demo.libs/libvendored.36e11081.so.13": built["no_ptx"].read_bytes(),
        "demo/libscript.so": b"INPUT(libcpu.so)",
        "demo/kernel.cubin": cubin(["kernel"], (12, 0)),
        "demo/libstatic.a": b"!<arch>\n",
        "demo/data/sample.elf": b"\x7fELF\x01",
    }
    return write_wheel(tmp_path / "demo-1.0-py3-none-any.whl", members)


def test_json_without_a_gpu(cli, built):
    outcome = cli("inspect", built["with_ptx"], "--json")
    (library,) = outcome.json["libraries"]
    assert (outcome.status, outcome.json["ok"], outcome.json["errors"]) == (0, True, [])
    assert (library["path"], library["exports"]) == (str(built["with_ptx"]), ["demo"])
    assert library["images"] == [
        {"kind": "sass", "arch": "sm_80"},
        {"kind": "ptx", "arch": "sm_80", "ptx_version": "8.8"},
    ]
    assert "runs" not in library
    matrix = {row["gpu"]: (row["runs"], row["needs_cuda"]) for row in library["matrix"]}
    assert matrix["T4 (sm_75)"] == ("no", None)
    assert matrix["L4 (sm_89)"] == ("yes", "12.0")
    assert matrix["H100 (sm_90)"] == ("jit", "12.9")


@pytest.mark.parametrize(
    ("name", "options", "runs", "status"),
    [
        ("no_ptx", "--gpu H100", "yes", 0),
        ("no_ptx", "--gpu 10.0", "no", 1),
        ("no_ptx", "--gpu H100 --driver 570.133.20", "no", 1),
        ("with_ptx", "--gpu sm_90", "jit", 0),
        ("with_ptx", "--gpu 9.0 --driver 12.8", "no", 1),
        ("with_ptx", "--gpu 8.6 --driver 12.8", "yes", 0),
        ("with_ptx", "--gpu 8.6 --gpu 7.5", "no", 1),
        ("uneven", "--gpu A100", "partly", 1),
        ("stub", "--gpu A100", None, 0),
        ("cpu", "--gpu A100", None, 0),
    ],
)
def test_verdict_and_exit_status(cli, built, name, options, runs, status):
    outcome = cli("inspect", built[name], *options.split(), "--json")
    (library,) = outcome.json["libraries"]
    assert (library["runs"], outcome.status) == (runs, status)
    assert outcome.kinds == ["UnsupportedTarget"] * status
    assert library["reason"]
    assert bool(library["remedy"]) == (runs not in ("yes", None))


def test_the_matrix_under_a_driver(cli, built):
    outcome = cli("inspect", built["with_ptx"], "--driver", "550.54.14")
    assert outcome.status == 0
    assert re.search(r"A100 \(sm_80\) +yes +CUDA 12.0 \(driver 525\)", outcome.stdout)
    assert re.search(r"H100 \(sm_90\) +no\n", outcome.stdout)


def test_text_names_kernels_and_those_missing(cli, built):
    assert "scale(float*, int)" in cli("inspect", built["with_ptx"], "--kernels").stdout
    assert "missing  wgmma()" in cli("inspect", built["uneven"], "--gpu", "A100").stdout


def test_a_wheel_is_answered_library_by_library(cli, wheel):
    answer = cli("inspect", wheel, "--gpu", "B200", "--json").json
    assert {library["path"]: library["runs"] for library in answer["libraries"]} == {
        "demo/_C.abi3.so": "jit",
        "demo/libcpu.so": None,
        "demo.libs/libvendored.36e11081.so.13": "no",
    }
    assert [error["unit"] for error in answer["errors"]] == ["demo.libs/libvendored.36e11081.so.13"]
    assert len(answer["skipped"]) == 4


def test_a_wheel_with_no_gpu_code(cli, tmp_path):
    pure = write_wheel(tmp_path / "pure.whl", {"pure.py": b""})
    outcome = cli("inspect", pure, "--gpu", "H100")
    assert (outcome.status, outcome.stdout) == (
        0,
        "No GPU code to judge: no CUDA kernels were found.\n",
    )


def test_a_folder_with_links_and_no_signature(cli, built, tmp_path):
    (tmp_path / "libunit.so").symlink_to("libunit.so.1")
    (tmp_path / "libunit.so.1").symlink_to(built["no_ptx"])
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "unit.manifest.toml").write_text("not read")
    os.mkfifo(tmp_path / "pipe")
    (library,) = kbuild.inspect(tmp_path, gpus=["H100"]).libraries
    assert (library.path, library.runs) == ("libunit.so", "yes")

    (tmp_path / "libcut.so").write_bytes(built["no_ptx"].read_bytes()[:1000])
    outcome = cli("inspect", tmp_path, "--json")
    assert (outcome.status, outcome.kinds) == (1, ["InvalidArtifact"])


def test_torch_is_reported_as_that_and_not_as_an_architecture_fault(cli, tmp_path):
    source = "void _ZN3c105ErrorD1Ev(void); void demo(void) { _ZN3c105ErrorD1Ev(); }"
    path = link_library(tmp_path / "_C.so", container("sm_90"), source=source)
    outcome = cli("inspect", path, "--gpu", "H100")
    assert outcome.status == 0
    assert "it needs torch (the symbol _ZN3c105ErrorD1Ev)" in outcome.stdout


def test_nothing_is_loaded(cli, tmp_path):
    source = "void _exit(int); __attribute__((constructor)) void demo(void) { _exit(9); }"
    path = link_library(tmp_path / "libtrap.so", container("sm_90"), source=source)
    assert cli("inspect", path, "--kernels").status == 0


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("absent.so", lambda path, library: None, "No such file"),
        ("pipe.so", lambda path, library: os.mkfifo(path), "not a regular file"),
        ("folder", lambda path, library: path.mkdir(), "no shared object"),
        ("notes.txt", lambda path, library: path.write_text("notes"), "not an ELF file"),
        ("cut.so", lambda path, library: path.write_bytes(library[:5000]), "cut short"),
        ("page.whl", lambda path, library: path.write_text("<html>"), "not a zip file"),
        (
            "bad.whl",
            lambda path, library: write_wheel(path, {"a/b.so": library[:5000]}),
            "a/b.so in .*bad.whl: it is cut short",
        ),
        ("zeroed.whl", lambda path, library: write_wheel(path, {"b.so": bytes(99)}), "not an ELF"),
    ],
)
def test_unreadable_input(cli, built, tmp_path, name, make, message):
    make(tmp_path / name, built["no_ptx"].read_bytes())
    outcome = cli("inspect", tmp_path / name, "--json")
    assert (outcome.status, outcome.kinds) == (2, ["UnreadableInput"])
    assert re.search(message, outcome.json["errors"][0]["message"])


@pytest.mark.parametrize("option", ["--gpu=MI300", "--driver=new", "--driver=12"])
def test_a_bad_gpu_or_driver(cli, built, option):
    outcome = cli("inspect", built["no_ptx"], option, "--json")
    assert (outcome.status, outcome.kinds) == (2, ["InvalidTarget"])


@pytest.mark.parametrize("options", [[], ["--json"], ["--kernels"], ["--gpu=A100"]])
def test_control_characters_never_reach_the_terminal(cli, tmp_path, options):
    code = container("sm_80"), container("sm_90a", kernels=["clear\x1b[2J\x9b"])
    source = '__asm__(".globl \\"a\x1b[31m\\rb\\"\\n\\"a\x1b[31m\\rb\\": .byte 0");'
    data = link_library(tmp_path / "lib.so", *code, source=source).read_bytes()
    path = write_wheel(tmp_path / "bell\a.whl", {"title\x1b]0;\u202e/lib.so": data})
    outcome = cli("inspect", path, *options)
    assert not CONTROLS.search(outcome.stdout + outcome.stderr)
    assert re.search(r"a\\(x|u00)1b\[31m\\rb", outcome.stdout)
