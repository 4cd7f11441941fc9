"""Finding NVIDIA's libraries. Each case has a process of its own, since linking is for good."""

import sys

import pytest

from kbuild.llm.ferrum import find_recipe
from tests.support.bundles import make_bundle, make_key, make_library_needing, make_stand_in
from tests.support.programs import run
from tests.support.projects import ROOT

LOAD = "import sys, kbuild; kernels = kbuild.load(kbuild.verify(sys.argv[1], trust=[sys.argv[2]]))"
SHOW_MAPS = "print(open('/proc/self/maps').read())"

pytestmark = pytest.mark.slow


def python(*lines, arguments, **environment):
    code = "\n".join(lines)
    return run(sys.executable, "-c", code, *arguments, cwd=ROOT, status=None, **environment)


@pytest.fixture
def needing(tmp_path):
    """The path and key of a bundle whose unit needs these SONAMEs."""

    def make(*sonames):
        library = make_library_needing(tmp_path / "link", *sonames)
        key = make_key(tmp_path)
        return make_bundle(tmp_path / "bundle", key, alpha=library), key.public

    return make


def test_the_runtime_comes_from_its_wheel(needing, toolkit_root):
    result = python(LOAD, SHOW_MAPS, arguments=needing("libcudart.so.13"))
    assert str((toolkit_root / "lib/libcudart.so.13").resolve()) in result.stdout, result.stderr


@pytest.mark.parametrize(("major", "from_the_wheel"), [(13, False), (12, True)])
def test_a_loaded_runtime_is_shared_if_its_version_fits(needing, tmp_path, major, from_the_wheel):
    earlier = make_stand_in(tmp_path / "torch", f"libcudart.so.{major}")
    first = f"import ctypes; ctypes.CDLL({str(earlier)!r})"
    result = python(first, LOAD, SHOW_MAPS, arguments=needing("libcudart.so.13"))
    assert result.returncode == 0, result.stderr
    assert ("nvidia/cu13/lib/libcudart.so.13" in result.stdout) == from_the_wheel


def test_another_cuda_library_is_found_too(needing, tmp_path):
    provided = make_stand_in(tmp_path / "conda/lib", "libnppc.so.13")
    arguments = needing("libnppc.so.13")
    result = python(LOAD, SHOW_MAPS, arguments=arguments, CONDA_PREFIX=str(tmp_path / "conda"))
    assert str(provided) in result.stdout, result.stderr


def test_beside_cuda_13_a_unit_of_cuda_12_gets_its_own_libraries(needing, tmp_path):
    site = tmp_path / "site/nvidia"
    own = {
        "libcudart.so.12": "cuda_runtime",
        "libcusparse.so.12": "cusparse",
        "libnvrtc.so.12": "cuda_nvrtc",
        "libcudnn_ops.so.9": "cudnn",
    }
    wanted = [make_stand_in(site / folder / "lib", soname) for soname, folder in own.items()]
    wanted.append(make_stand_in(site / "cuda_nvrtc/lib", "libnvrtc-builtins.so.12.9"))
    make_stand_in(site / "cu13/lib", "libcusparse.so.12")

    result = python(LOAD, SHOW_MAPS, arguments=needing(*own), PYTHONPATH=site.parent)

    assert all(str(library) in result.stdout for library in wanted), result.stderr
    assert "cu13" not in result.stdout


@pytest.mark.parametrize(
    ("soname", "message"),
    [
        ("libcudart.so.7", "install NVIDIA's package"),
        ("libcudla.so.1", "install 'nvidia-cudla>=13,<14'"),
        ("libnowhere.so.1", "cannot link libalpha.so"),
    ],
)
def test_a_library_that_is_nowhere_is_named(needing, soname, message):
    last_line = python(LOAD, arguments=needing(soname)).stderr.splitlines()[-1]
    assert last_line.startswith("kbuild.errors.LoadFailed")
    assert soname in last_line
    assert message in last_line


CALL_WITHOUT_A_GPU = """
from kbuild.errors import KernelError
from tests.devices.arrays import DeviceArray, layout_at
print(len(kernels.exports))
weight = DeviceArray(None, layout_at(1 << 40, (128, 128), "uint8"), "uint8", 0)
out = DeviceArray(None, layout_at(1 << 41, (8, 512), "int32"), "int32", 0)
repack = kernels.function("ferrum_vllm_gptq_marlin_repack")
for call in (
    lambda: kernels.repack_block_fp8(weight, out),
    lambda: repack(weight.pointer, None, out.pointer, 16, 64, 4, 0, 0, None),
):
    try:
        call()
    except KernelError as error:
        print(error)
"""


@pytest.mark.units
def test_with_no_gpu_the_real_runtime_links_and_a_call_says_so(ferrum_bundle, ferrum_public_key):
    arguments = ferrum_bundle, ferrum_public_key
    result = python(LOAD, CALL_WITHOUT_A_GPU, arguments=arguments, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stderr) == (0, "")
    count, operation, function = result.stdout.splitlines()
    assert int(count) == sum(len(unit.exports) for unit in find_recipe().units.values())
    assert "this machine has no usable GPU and driver" in operation
    assert "driver" in function or "device" in function
