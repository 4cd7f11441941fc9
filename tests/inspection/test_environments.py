"""`inspect --env` on a venv and a conda prefix, whose own programs are asked too."""

import json
import re
import shutil
import sys

import pytest

import kbuild
from kbuild.binary.fatbin import FATBIN_MAGIC
from tests.inspection.environments import RELEASE, Conda, Venv, library, opener, write
from tests.support.fatbins import container, link_library
from tests.support.manual import blocks, page
from tests.support.programs import run
from tests.support.wheels import write_wheel

OLD_CALL, NEW_CALL = "_ZN3c104cuda9SetDeviceEi", "_ZN3c104cuda9SetDeviceEa"


@pytest.fixture(autouse=True)
def _no_library_path(monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH", raising=False)


@pytest.fixture
def env(tmp_path):
    return Venv(tmp_path / "env")


def install_torch(env, *needs, has=(NEW_CALL,), start=""):
    """Its import opens what the real one's does, in that order."""
    folder = env.site / "torch"
    c10 = library(folder / "lib/libc10.so", has=has)
    shared = library(folder / "lib/libtorch_global_deps.so", *needs)
    module = library(folder / "_C.so", c10, runpath="$ORIGIN/lib")
    opening = f"ctypes.CDLL('{shared}', ctypes.RTLD_GLOBAL); ctypes.CDLL('{module}')"
    write(folder / "__init__.py", f"import ctypes\n{start}\n{opening}\n")
    env.record("torch", "2.9.1", c10, shared, module)
    return c10


def install_extension(env, name, *needs, requires=None, **options):
    file = library(env.site / name / f"{name}.so", *needs, **options)
    env.record(name, "1.0", file, requires=requires)
    return file


def fault(report):
    (cause,) = report.causes
    assert report.loads == "no"
    return cause.kind, cause.package, cause.remedy


def test_an_extension_counts_on_torch_being_imported(env):
    ops = install_extension(env, "ops", install_torch(env), uses=[NEW_CALL, "PyLong_FromLong"])
    assert "libc10.so" in env.complaint(ops)
    assert not env.complaint(ops, "import torch")
    report = env.verdict(ops)
    assert (report.loads, report.package, report.package_version) == ("yes", "ops", "1.0")


def test_an_extension_for_another_torch(env):
    ops = install_extension(env, "ops", install_torch(env), uses=[OLD_CALL], requires="torch==2.2")
    assert OLD_CALL in env.complaint(ops, "import torch")
    report = env.verdict(ops)
    assert [(one.kind, one.name) for one in report.missing] == [("symbol", OLD_CALL)]
    assert report.causes[0].reason == "ops.so needs the symbol c10::cuda::SetDevice(int)"
    assert fault(report)[1:] == (
        "ops",
        "it was built for another torch; "
        "install a build of ops for torch 2.9.1, or 'torch==2.2', which it asks for",
    )


def test_the_other_string_abi(env):
    new = "_ZN3c104warnENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
    ops = install_extension(env, "ops", install_torch(env, has=["_ZN3c104warnESs"]), uses=[new])
    assert fault(env.verdict(ops))[2].endswith("_GLIBCXX_USE_CXX11_ABI=0")


def test_a_torch_that_is_absent_or_for_the_cpu(env):
    ops = install_extension(env, "ops", library(env.elsewhere / "libc10_cuda.so"))
    assert fault(env.verdict(ops)) == ("library", "ops", "install torch")
    install_torch(env)
    assert fault(env.verdict(ops))[:2] == ("library", "torch")


def test_a_torch_that_has_lost_a_file(env):
    c10 = install_torch(env)
    ops = install_extension(env, "ops", c10)
    c10.unlink()
    remedy = "its own files do not fit together; install torch 2.9.1 again"
    assert fault(env.verdict(ops)) == ("library", "torch", remedy)


def test_only_what_torch_opens_globally_serves_without_a_link(env):
    runtime = library(
        env.elsewhere / "runtime.so", has=["shared"], soname=f"{env.elsewhere}/runtime.so"
    )
    install_torch(env, runtime)
    served = install_extension(env, "served", env.site / "torch/lib/libc10.so", uses=["shared"])
    unlinked = install_extension(env, "unlinked", uses=[NEW_CALL])
    assert (env.complaint(served, "import torch"), env.verdict(served).loads) == ("", "yes")
    assert NEW_CALL in env.complaint(unlinked, "import torch")
    assert fault(env.verdict(unlinked))[2].startswith("libc10.so has it, but unlinked 1.0 is not")


def test_the_other_cuda_runtime(env):
    library(env.site / "nvidia/cu13/lib/libcudart.so.13")
    ops = install_extension(env, "ops", library(env.elsewhere / "libcudart.so.12"))
    assert fault(env.verdict(ops))[2].endswith("has CUDA 13; install a build of ops for CUDA 13")
    for_13 = library(ops.with_name("ops13.so"), env.site / "nvidia/cu13/lib/libcudart.so.13")
    env.record("ops", "1.0", ops, for_13)
    assert fault(env.verdict(ops))[2].endswith("libraries for that too, and may not use this one")
    library(env.site / "nvidia/cuda_runtime/lib/libcudart.so.12")
    assert env.verdict(ops).loads == "yes"


def test_a_wheel_of_nvidia_that_torch_does_not_open(env):
    jpeg = library(env.site / "nvidia/cu13/lib/libnvjpeg.so.13")
    ops = install_extension(env, "ops", install_torch(env), jpeg)
    assert "libnvjpeg.so.13" in env.complaint(ops, "import torch")
    assert f"no run path leads to {jpeg.parent}" in fault(env.verdict(ops))[2]
    assert not env.complaint(ops, "import torch", LD_LIBRARY_PATH=jpeg.parent)
    assert env.verdict(ops, library_path=str(jpeg.parent)).loads == "yes"
    jpeg.unlink()
    assert fault(env.verdict(ops))[2] == "install 'nvidia-nvjpeg>=13,<14'"


@pytest.mark.parametrize(
    ("call", "loads"),
    [
        ("_preload_cuda_deps()", "yes"),
        ("_preload_cuda_deps(required=False)", "yes"),
        ('_preload_cuda_deps("cuda_nvrtc", "libnvrtc.so.*[0-9]")', "yes"),
        ('_preload_cuda_deps("nvjitlink", "libnvJitLink.so.*[0-9]")', "no"),
        ("_preload_cuda_deps(err)", "no"),
    ],
)
def test_each_release_of_torch_opens_other_wheels(env, monkeypatch, call, loads):
    runtime = library(env.elsewhere / "libcudart.so.13")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(env.elsewhere))
    c10 = install_torch(
        env, runtime, start=f'wheels = [("cuda_nvrtc", "libnvrtc.so.*[0-9]")]; {call}'
    )
    ops = install_extension(
        env, "ops", c10, library(env.site / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
    )
    assert env.verdict(ops).loads == loads


def test_the_package_at_fault_may_lie_two_levels_down(env):
    folder, versions = env.site / "nvidia/cu13/lib", {"libnvJitLink.so.13": "*"}
    newer = library(env.elsewhere / "libnvJitLink.so.13", has=["link_13_2"], versions=versions)
    older = library(folder / newer.name, has=["link_13_0"], versions=versions)
    env.record("nvidia_nvjitlink", "13.0.88", older)
    sparse = library(folder / "libcusparse.so.12", newer, uses=["link_13_2"], runpath="$ORIGIN")
    ops = install_extension(env, "ops", sparse, runpath=folder)
    assert "link_13_2" in env.complaint(ops)
    assert fault(env.verdict(ops))[:2] == ("symbol", "nvidia-nvjitlink")


def test_the_callers_library_path_counts_unless_one_is_given(env, monkeypatch):
    ops = install_extension(env, "ops", library(env.elsewhere / "libmine.so"))
    monkeypatch.setenv("LD_LIBRARY_PATH", f"/nowhere:{env.elsewhere}")
    assert (env.complaint(ops), env.verdict(ops).loads) == ("", "yes")
    assert env.verdict(ops, library_path="/nowhere").loads == "no"


def test_the_driver_is_assumed_only_for_those_linked_with_it(env):
    driver = library(env.elsewhere / "libcuda.so.1", has=["cuInit"])
    assert env.verdict(install_extension(env, "linked", driver, uses=["cuInit"])).loads == "yes"
    assert fault(env.verdict(install_extension(env, "not", uses=["cuInit"])))[2].endswith("-lcuda")


@pytest.mark.parametrize("module", ["ops.cpython-37m-x86_64-linux-gnu.so", "ops.pypy310-pp73.so"])
def test_a_module_for_another_python(env, module):
    remedy = f"install a build of ops for Python {RELEASE}"
    assert fault(env.verdict(library(env.site / module))) == ("python", "ops", remedy)


def test_much_static_tls_is_a_doubt(env, cli):
    source = '__thread char big[4096] __attribute__((tls_model("initial-exec")));'
    ops = install_extension(env, "ops", source=source + "char *at(void) { return big; }")
    outcome = cli("inspect", ops, "--env", env.prefix)
    assert (outcome.status, env.verdict(ops).loads) == (0, "unknown")
    assert "may not load" in outcome.stdout


@pytest.mark.parametrize("damage", [b"", b"INPUT(libother.so)", b"\x7fELF\x02\x01\x01"])
def test_a_damaged_dependency_ends_the_search(env, damage):
    sound = library(env.site / "sound/libhelper.so")
    ops = install_extension(env, "ops", sound, runpath="$ORIGIN/../cut:$ORIGIN/../sound")
    write(env.site / "cut/libhelper.so").write_bytes(damage)
    assert "cut/libhelper.so" in env.complaint(ops)
    assert fault(env.verdict(ops))[:2] == ("file", "cut")


class TestWheels:
    def wheel(self, env, members, tag="py3-none-any"):
        contents = {name: file.read_bytes() for name, file in members.items()}
        wheel = write_wheel(env.elsewhere / f"my_ops-2.0-{tag}.whl", contents)
        return {one.path: one for one in kbuild.inspect(wheel, env=env.prefix).libraries}

    @pytest.mark.parametrize("top", ["", "my_ops-2.0.data/platlib/"])
    def test_its_origin_is_where_it_would_be_installed(self, env, top):
        core, own = library(env.site / "core/libcore.so"), library(env.elsewhere / "libown.so")
        ops = library(env.elsewhere / "ops.so", core, own, runpath="$ORIGIN/../core:$ORIGIN/libs")
        report = self.wheel(env, {f"{top}ops/ops.so": ops, "ops/libs/libown.so": own})
        assert [(one.loads, one.package) for one in report.values()] == [("yes", "my-ops")] * 2

    def test_it_replaces_its_installed_version(self, env):
        dropped = library(env.site / "ops/libdropped.so")
        env.record("my_ops", "1.0", dropped)
        ops = library(env.elsewhere / "ops.so", dropped, runpath="$ORIGIN")
        assert self.wheel(env, {"ops/ops.so": ops})["ops/ops.so"].loads == "no"

    @pytest.mark.parametrize(("tag", "loads"), [("cp37-cp37m", "no"), ("cp37-abi3", "yes")])
    def test_its_python_tag(self, env, tag, loads):
        members = {"ops.so": library(env.elsewhere / "ops.so")}
        assert self.wheel(env, members, f"{tag}-any")["ops.so"].loads == loads

    def test_one_for_windows_is_no_yes(self, env, cli, tmp_path):
        wheel = write_wheel(tmp_path / "ops-1-cp312-cp312-win_amd64.whl", {"ops.pyd": b"MZ\0"})
        outcome = cli("inspect", wheel, "--env", env.prefix, "--json")
        assert (outcome.status, outcome.kinds) == (2, ["UnreadableInput"])


class TestConda:
    @pytest.fixture
    def conda(self, tmp_path):
        return Conda(tmp_path / "env")

    def test_its_libstdcxx_hides_the_systems(self, conda):
        new = {"GLIBCXX_3.4.20": "_ZSt24__throw_out_of_range_fmtPKcz"}
        built_with = library(conda.elsewhere / "libstdc++.so.6", has=new.values(), versions=new)
        ops = library(conda.site / "ops.so", built_with, uses=new.values())
        assert (conda.complaint(ops), conda.verdict(ops).loads) == ("", "yes")

        library(conda.prefix / "lib/libstdc++.so.6", has=["old"], versions={"GLIBCXX_3.4.19": "*"})
        record = {"name": "libstdcxx-ng", "version": "4.8", "files": ["lib/libstdc++.so.6"]}
        write(conda.prefix / "conda-meta/libstdcxx-ng.json", json.dumps(record))
        assert "GLIBCXX_3.4.20" in conda.complaint(ops)
        report = conda.verdict(ops)
        assert fault(report)[:2] == ("version", "libstdcxx-ng")
        assert report.causes[0].reason.endswith("goes up to GLIBCXX_3.4.19")

    def test_its_cache_and_other_environments_are_not_scanned(self, conda):
        for folder in ("lib", "pkgs/cached/lib", "envs/other/lib"):
            library(conda.prefix / folder / f"lib{folder[:3]}.so", uses=["cudaFree"])
        assert list(conda.scan()) == ["liblib.so"]

    def test_one_with_no_python(self, tmp_path):
        write(tmp_path / "conda-meta/history")
        runtime = library(tmp_path / "lib/libcudart.so.12")
        library(tmp_path / "lib/libops.so", runtime, rpath="$ORIGIN")
        (report,) = kbuild.inspect(env=tmp_path).libraries
        assert (report.path, report.loads) == ("lib/libops.so", "yes")


class TestEverything:
    def test_what_is_scanned(self, env, cli):
        ops = install_extension(env, "ops", install_torch(env))
        install_extension(env, "indirect", ops, runpath="$ORIGIN/../ops")
        install_extension(env, "unrelated", uses=["absent"])
        (ops.parent / "alias.so").symlink_to(ops.name)
        (ops.parent / "loop").symlink_to("..")
        (ops.parent / "cut.so").write_bytes(ops.read_bytes()[:100])
        for name in ("own.so", "package/inner.so", "build/stale.so"):
            library(env.elsewhere / "editable" / name, env.site / "torch/lib/libc10.so")
        write(env.elsewhere / "editable/package/__init__.py")
        write(env.site / "editable.pth", f"{env.elsewhere / 'editable'}\n")
        answer = cli("inspect", "--env", env.prefix, "--json").json
        loads = {one["path"].rpartition("/")[2]: one["loads"] for one in answer["libraries"]}
        assert loads == dict.fromkeys(
            ["_C.so", "ops.so", "indirect.so", "own.so", "inner.so"], "yes"
        )
        assert [one["path"].rpartition("/")[2] for one in answer["skipped"]] == ["cut.so"]
        assert answer["ok"]

    @pytest.mark.parametrize(
        ("text", "is_listed"),
        [("", True), ("version https://git-lfs.github.com/spec/v1\n", True), ("INPUT(a)", False)],
    )
    def test_a_module_whose_contents_never_came_is_listed(self, env, text, is_listed):
        write(env.site / "ops/_C.so", text)
        skipped = kbuild.inspect(env=env.prefix).skipped
        assert [one.path.endswith("ops/_C.so") for one in skipped] == [True] * is_listed

    def test_a_helper_need_not_load_alone(self, env):
        helper = library(env.site / "ops/libhelper.so", uses=["cudaFree"])
        ops = install_extension(env, "ops", helper, has=["cudaFree"], runpath="$ORIGIN")
        assert (env.complaint(ops), env.verdict(helper).loads) == ("", "no")
        assert env.scan()["libhelper.so"].loaded_by == "ops.so"

    def test_a_package_has_one_error_for_each_gpu(self, env, cli):
        files = [link_library(env.site / f"{name}.so", container("sm_90")) for name in "ab"]
        env.record("ops", "1.0", *files)
        outcome = cli(
            "inspect", "--env", env.prefix, "--gpu=T4", "--gpu=A100", "--gpu=H100", "--json"
        )
        assert (outcome.status, outcome.kinds) == (1, ["UnsupportedTarget"] * 2)
        assert list(outcome.json["packages"][0]["runs"].values()) == ["no", "no", "yes"]

    def test_damaged_gpu_code_is_no_yes(self, env, cli):
        ops = link_library(env.site / "ops.so", container("sm_90"))
        ops.write_bytes(ops.read_bytes().replace(FATBIN_MAGIC + b"\1", FATBIN_MAGIC + b"\7"))
        outcome = cli("inspect", "--env", env.prefix, "--gpu=H100", "--json")
        assert (outcome.status, outcome.kinds) == (1, ["InvalidArtifact"])
        assert "fatbin of version 7" in outcome.json["libraries"][0]["reason"]

    def test_a_large_library_does_not_stay_in_memory(self, env):
        source = 'asm(".section .rodata; .fill 200 << 20; .text");'
        library(env.site / "ops.so", uses=["cudaFree"], source=source)
        scan = f"import kbuild; kbuild.inspect(env='{env.prefix}', gpus='H100')"
        status = run(sys.executable, "-c", f"{scan}; print(open('/proc/self/status').read())")
        assert int(re.search(r"VmHWM:\s*(\d+)", status.stdout)[1]) < 150_000

    def test_nothing_is_run(self, env, tmp_path):
        mark = tmp_path / "ran"
        source = f'int creat(); __attribute__((constructor)) void start() {{ creat("{mark}", 0); }}'
        c10 = install_torch(env, start=f"open('{mark}', 'w')")
        ops = install_extension(env, "ops", c10, source=source)
        write(env.site / "hook.pth", f"import os; open('{mark}', 'w')\n")
        assert env.verdict(ops).loads == env.scan()["ops.so"].loads == "yes"
        assert not mark.exists()
        assert not env.complaint(ops, "import torch")
        assert mark.exists()


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ((), "InvalidUsage", "give a FILE, or --env"),
        (("--env", "typo"), "UnreadableInput", "no such folder"),
        (("--env", "env/bin"), "UnreadableInput", "no venv, conda prefix or unpacked image"),
        (("--env", "env/bin/python"), "UnreadableInput", "it is a file; give the folder"),
        (("--env", "env", "--kernels"), "InvalidUsage", "--kernels needs a FILE"),
        (("--env", "env", "--driver", "12.0"), "InvalidUsage", "--driver needs a FILE or --gpu"),
        (("ops.so", "--library-path", "/lib"), "InvalidUsage", "needs --env"),
        (("--env", "env", "--library-path", "lib"), "InvalidUsage", "lib is not an absolute"),
        (("absent.so", "--env", "env"), "UnreadableInput", "absent.so"),
        (("program", "--env", "env"), "UnreadableInput", "it is a program"),
    ],
)
def test_bad_input(env, cli, monkeypatch, tmp_path, arguments, kind, words):
    monkeypatch.chdir(tmp_path)
    if "program" in arguments:
        opener(tmp_path / "program")
    outcome = cli("inspect", *arguments, "--json")
    assert (outcome.status, outcome.kinds) == (2, [kind])
    assert words in outcome.json["errors"][0]["message"]


class TestManual:
    PAGE = "docs/environments.md"

    @pytest.fixture
    def example(self, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        env = Venv(tmp_path / ".venv")
        c10 = install_torch(env)
        call = write(tmp_path / "call.c", f"void {OLD_CALL}(void); void *at = {OLD_CALL};")
        for name, code, more in (("fastnorm", "sm_80", [call]), ("quantize", "sm_90", [])):
            flags = ["-nostdlib", "-Wl,--no-as-needed", *more, c10]
            built = link_library(tmp_path / "ops.so", container("sm_90", code), flags=flags)
            installed = write(env.site / name / f"{name}.so")
            env.record(name, "1.0", shutil.copy(built, installed))

    def test_the_commands(self, example, cli):
        for block in blocks(self.PAGE, "console"):
            command, output = block.split("\n", 1)
            assert cli(*command.split()[2:]).stdout == output

    def test_the_python_example(self, example):
        exec(*blocks(self.PAGE, "python"))

    def test_the_json_fields(self, example, cli):
        answer = cli("inspect", "--env", ".venv", "--json").json
        report = next(one for one in answer["libraries"] if one["causes"])
        fields = {*report, *report["causes"][0], *report["missing"][0], *answer["packages"][0]}
        assert [name for name in fields if f"`{name}`" not in page(self.PAGE)] == []
