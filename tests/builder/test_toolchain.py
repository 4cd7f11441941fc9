import shutil

import pytest

from kbuild.builder.toolchain import Toolchain
from kbuild.errors import ToolchainError
from tests.support.programs import linked_copy


@pytest.fixture
def toolkit_copy(toolkit_root, tmp_path):
    """Links to the real files; `rewrite` gives one other contents."""
    return linked_copy(toolkit_root, tmp_path / "cuda")


def rewrite(link, change):
    contents = change(link.read_bytes())
    link.unlink()
    link.write_bytes(contents)


def test_the_compiler_comes_from_the_index_whatever_the_path_holds(
    toolkit_root, tmp_path, monkeypatch
):
    shutil.copy(shutil.which("false"), tmp_path / "nvcc")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    tools = Toolchain()
    assert (tools.root, tools.release) == (toolkit_root.resolve(), (13, 0))


def test_headers_of_another_release_are_refused_with_both_versions_and_paths(toolkit_copy):
    header = toolkit_copy / "include/cuda_runtime_api.h"
    rewrite(header, lambda text: text.replace(b"CUDART_VERSION  13000", b"CUDART_VERSION 13030"))
    with pytest.raises(ToolchainError) as refusal:
        Toolchain(toolkit_copy)
    for fact in ("13.0.88", "CUDA 13.3", header, toolkit_copy / "bin/nvcc"):
        assert str(fact) in str(refusal.value)


def test_a_folder_without_nvcc_is_refused(tmp_path):
    with pytest.raises(ToolchainError, match="holds bin/nvcc"):
        Toolchain(tmp_path)


def test_a_missing_library_names_the_way_out():
    with pytest.raises(ToolchainError, match=r"libcunothing\.so .* install it"):
        Toolchain().library("cunothing")


@pytest.mark.parametrize("command", ["plan", "build", "vendor"])
def test_a_recipe_that_lies_here_unused_is_mentioned(command, project, cli, monkeypatch):
    monkeypatch.chdir(project.folder)
    stopped = [command, "--cuda", "0"]  # before any work
    assert "--recipe kbuild.toml" in cli(*stopped).stderr
    assert "kbuild.toml" not in cli(*stopped, "--recipe", "ferrum").stderr
    project.recipe.unlink()
    assert "kbuild.toml" not in cli(*stopped).stderr
