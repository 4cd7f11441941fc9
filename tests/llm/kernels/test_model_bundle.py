"""A bundle that is built for one model computes that model's layers, at their real sizes."""

import functools

import pytest

import kbuild
from tests.llm.kernels.caches import CacheFormat
from tests.llm.kernels.layers import Format
from tests.llm.kernels.problems import Problems
from tests.support.checkpoints import llama_8b_gptq, write_model

pytestmark = [pytest.mark.nvcc, pytest.mark.download, pytest.mark.slow]


@pytest.fixture(scope="module")
def build_once(tmp_path_factory):
    """A function, so that nothing is built for a device that turns out to be absent."""

    @functools.cache
    def build():
        folder = tmp_path_factory.mktemp("llama")
        write_model(folder, llama_8b_gptq())
        return kbuild.load(kbuild.build(models=[folder], out=folder / "bundle").verified)

    return build


@pytest.fixture
def llama(device, build_once):
    return Problems(build_once(), device)


@pytest.mark.parametrize(("rows", "k", "n"), [(1, 4096, 1024), (20, 14336, 256)])
def test_its_products(llama, rows, k, n):
    """The key projection whole, and some columns of the down projection."""
    llama.linear(Format("u4b8", 128), rows, k, n).check()


def test_its_attention(llama):
    llama.attention(CacheFormat(128), [600, 45], heads=32, kv_heads=8).check()
