"""The examples of the README and of the pages on commands, recipes and CI run as written."""

import re
import shutil
from pathlib import Path

import pytest

import kbuild
from kbuild.llm.ferrum import find_recipe
from tests.support.checkpoints import gptq, llama, write_model
from tests.support.manual import blocks, page
from tests.support.programs import run
from tests.support.projects import ROOT

SAXPY = ROOT / "examples/saxpy/kbuild.toml"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    for folder in ("examples", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)


def shell(script):
    return run("bash", "-euc", script).stdout


def walk(index):
    return blocks("README.md", "sh")[2 + index]


@pytest.mark.units
def test_the_walk_to_a_c_program(toolkit_root):
    Path("engine.c").write_text(
        "#include <kbuild/marlin.h>\n#include <stdio.h>\n"
        "int main(void) { puts(kbuild_marlin_descriptor()->operator_name); }\n"
    )
    recipe = find_recipe()
    exports = sum(len(recipe.units[unit].exports) for unit in recipe.default_units)
    assert f"{len(recipe.default_units)} units, {exports} of {exports} exports" in shell(walk(0))
    assert run("./engine", LD_LIBRARY_PATH=toolkit_root / "lib").stdout == "ferrum.cuda.marlin\n"


@pytest.mark.nvcc
def test_the_walks_to_a_wheel_and_to_a_roll_out():
    assert "verified: 1 unit" in shell(walk(1))

    write_model(Path("model"), llama(gptq()))
    shutil.copy(*Path("wheels").glob("*.whl"), "theirs.whl")
    printed = shell(walk(2))
    assert "is admitted" in printed
    assert re.search(r"H100.*: yes", printed)


@pytest.mark.nvcc
@pytest.mark.parametrize("name", ["docs/commands.md", "docs/ci.md", "docs/checking.md"])
def test_a_pages_shell_and_python(name):
    assert blocks(name, "sh")
    for script in blocks(name, "sh"):
        shell(script)
    for code in blocks(name, "python"):
        exec(code, {})


@pytest.mark.nvcc
def test_the_first_recipe_is_the_example_and_can_be_called():
    assert blocks("docs/recipes.md", "toml")[0] == SAXPY.read_text()
    shell(*blocks("docs/recipes.md", "sh"))
    # In a process of its own, which may load the real CUDA runtime.
    Path("example.py").write_text(*blocks("docs/recipes.md", "python"))
    shell("python example.py")


@pytest.mark.slow
def test_the_page_on_declared_calls():
    for language, name in (("toml", "kbuild.toml"), ("c", "rows.c"), ("python", "example.py")):
        Path(name).write_text("\n".join(blocks("docs/calls.md", language)))
    shell(*blocks("docs/calls.md", "sh"))
    shell("python example.py")


def test_the_other_tables_extend_the_first_recipe():
    recipe = Path("examples/saxpy/kbuild.toml")
    recipe.write_text("\n".join(blocks("docs/recipes.md", "toml")))
    recipe.with_name("instance.cu").touch()
    assert kbuild.plan(recipe, variants="*").units[0].variants[0] == "float_x1"
    assert find_recipe(recipe).pins["vllm"].sha256 == find_recipe().pins["vllm"].sha256


@pytest.mark.parametrize("name", ["README.md", *(f"docs/{p.name}" for p in ROOT.glob("docs/*"))])
def test_every_link_leads_somewhere(name):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page(name)):
        file, _, anchor = target.partition("#")
        path = (ROOT / name).parent / file if file else ROOT / name
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
