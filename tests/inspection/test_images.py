"""`inspect --env` on an unpacked image, which takes nothing from the machine that it lies on."""

import pytest

import kbuild
from kbuild.errors import UnreadableInput
from tests.inspection.environments import TRIPLET, Image, library, write
from tests.support.wheels import write_wheel


@pytest.fixture
def image(tmp_path):
    return Image(tmp_path / "image")


def missing(report):
    assert report.loads == ("no" if report.missing else "yes"), report.causes
    return [one.name for one in report.missing]


@pytest.mark.parametrize("system", [f"usr/lib/{TRIPLET}", f"lib/{TRIPLET}", "usr/lib64", "usr/lib"])
def test_its_own_glibc_decides(tmp_path, system):
    image = Image(tmp_path / "image", system)
    ops = library(image.site / "ops.so", image.glibc("2.17", "2.28"), uses=["since_2_28"])
    assert missing(image.verdict(ops)) == []
    image.glibc("2.17")
    report = image.verdict(ops)
    assert missing(report) == ["GLIBC_2.28"]
    assert report.causes[0].reason.endswith(f"/{system}/libc.so.6 goes up to GLIBC_2.17")


@pytest.mark.parametrize(
    ("tag", "loads"),
    [
        ("manylinux2014", "yes"),
        ("linux", "yes"),
        ("manylinux_2_40", "yes"),
        ("manylinux_2_41", "no"),
        ("musllinux_1_2", "no"),
    ],
)
def test_a_wheels_platform_tag(image, tag, loads):
    banner = 'char banner[] = "GNU C Library (GNU libc) stable release version 2.40.";'
    library(image.system / "libc.so.6", versions={"GLIBC_2.39": "*"}, source=banner)
    wheel = image.elsewhere / f"ops-1-py3-none-{tag}_{TRIPLET.partition('-')[0]}.whl"
    write_wheel(wheel, {"ops.so": library(image.elsewhere / "ops.so").read_bytes()})
    assert image.verdict(wheel).loads == loads


def test_nothing_of_this_machine_is_found(image, monkeypatch):
    outside = library(image.elsewhere / "libstdc++.so.6")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(image.elsewhere))
    (image.system / outside.name).symlink_to(outside)
    above = "$ORIGIN/" + "../" * 6 + "elsewhere"
    ops = library(image.site / "ops.so", outside, runpath=f"{image.elsewhere}:{above}")
    assert missing(image.verdict(ops)) == [outside.name]


def test_absolute_paths_start_at_its_root(image):
    runtime = library(image.prefix / "opt/cuda-13.0/lib/libcudart.so.13")
    (image.prefix / "opt/cuda").symlink_to("/opt/cuda-13.0")
    ops = library(image.site / "ops.so", runtime)
    assert missing(image.verdict(ops)) == [runtime.name]
    assert missing(image.verdict(ops, library_path="/opt/cuda/lib")) == []
    (image.site / "link.so").symlink_to(f"/{ops.relative_to(image.prefix)}")
    library(ops, runtime, runpath="/opt/cuda/lib")
    assert missing(image.verdict(image.site / "link.so")) == []


def test_the_cache_decides_once_there_is_one(image):
    runtime = library(image.prefix / "opt/cuda/lib/libcudart.so.13")
    ops = library(image.site / "ops.so", runtime)
    settings = write(image.prefix / "etc/ld.so.conf.d/cuda.conf", "/opt/cuda/lib  # CUDA\r\n")
    assert missing(image.verdict(ops)) == []
    write(image.prefix / "etc/ld.so.conf", "")
    image.ldconfig()
    write(image.prefix / "etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
    assert image.verdict(ops).causes[0].remedy == "ld.so.cache is out of date; run ldconfig"
    write(image.prefix / "etc/ld.so.conf", "/opt/cuda/lib\n")
    image.ldconfig()
    write(image.prefix / "etc/ld.so.conf", "")
    settings.unlink()
    assert missing(image.verdict(ops)) == []


def test_a_venv_in_it_has_its_system(image):
    site = image.prefix / "app/deep/env/lib/python3.13/site-packages"
    write(site.parents[2] / "pyvenv.cfg", "home = /usr/bin\n")
    c10 = library(site / "torch/lib/libc10.so")
    library(site / "ops.so", c10, library(image.elsewhere / "libstdc++.so.6"))
    assert missing(image.scan()["ops.so"]) == ["libstdc++.so.6"]
    image.prefix = site.parents[2]
    assert missing(image.scan()["ops.so"]) == ["libstdc++.so.6"]


def test_a_link_to_its_venv_starts_at_its_root(image):
    site = image.prefix / "opt/env-1/lib/python3.13/site-packages"
    library(site / "ops.so", library(image.elsewhere / "libcudart.so.13"))
    (image.elsewhere / "lib/python3.13").mkdir(parents=True)
    (image.prefix / "opt/env").symlink_to("/opt/env-1")
    (image.prefix / "opt/foreign").symlink_to(image.elsewhere)
    (report,) = kbuild.inspect(env=image.prefix / "opt/env").libraries
    assert missing(report) == ["libcudart.so.13"]
    with pytest.raises(UnreadableInput, match="no such folder"):
        kbuild.inspect(env=image.prefix / "opt/foreign")


def test_a_file_that_is_named_from_within_it(image, monkeypatch):
    library(image.elsewhere / "ops.so")
    monkeypatch.chdir(image.prefix)
    assert missing(image.verdict("../elsewhere/ops.so")) == []


@pytest.mark.parametrize(
    ("base", "torch", "extension"),
    [
        ("usr/local", "lib/python3.12/site", "home/app/.local/lib/python3.12/site"),
        ("opt/conda", "lib/python3.12/site", "root/.local/lib/python3.12/site"),
        ("usr", "lib/python3/dist", "usr/local/lib/python3.12/dist"),
        ("usr", "lib64/python3.12/site", "usr/local/lib64/python3.12/site"),
    ],
)
def test_packages_that_pip_installed_beside_their_python(image, base, torch, extension):
    library(image.prefix / base / "bin/python3.12", has=["PyLong_FromLong"])
    c10 = library(image.prefix / base / f"{torch}-packages/torch/lib/libc10.so")
    library(image.prefix / f"{extension}-packages/ops.so", c10, uses=["PyLong_FromLong", "gone"])
    assert missing(image.scan()["ops.so"]) == ["gone"]
    library(c10, has=["gone"])
    assert missing(image.scan()["ops.so"]) == []


def test_what_is_left_of_a_mounted_driver(image):
    driver = library(image.elsewhere / "libcuda.so.1", has=["cuInit"])
    library(image.site / "ops.so", driver, uses=["cuInit"])
    write(image.system / driver.name)
    (image.system / "libcuda.so").symlink_to("libcuda.so")
    assert missing(image.scan()["ops.so"]) == []


def test_pythons_symbols_are_unknown_with_no_interpreter(image):
    ops = library(image.site / "ops.so", uses=["PyLong_FromLong"])
    assert image.verdict(ops).loads == "unknown"


@pytest.mark.parametrize(("release", "kinds"), [("2.39", []), ("2.41", ["stack"])])
def test_an_executable_stack(image, release, kinds):
    image.glibc("2.17", release)
    ops = library(image.site / "ops.so", flags=["-Wl,-z,execstack"])
    assert [cause.kind for cause in image.verdict(ops).causes] == kinds


def test_another_processor(image):
    ops = library(image.site / "ops.so")
    with ops.open("r+b") as file:
        file.seek(18)
        file.write(b"\x15\0")
    report = image.verdict(ops)
    assert (report.loads, report.causes[0].reason[:21]) == ("no", "ops.so is for ppc64le")


def test_musl_is_never_yes(image):
    ops = library(image.site / "ops.so", image.system / "libc.so.6")
    (image.system / "libc.so.6").unlink()
    library(image.prefix / "lib/ld-musl-x86_64.so.1")
    assert image.verdict(ops).causes[0].remedy == "this system has musl; use one with glibc"
    assert image.verdict(library(ops)).loads == "unknown"
