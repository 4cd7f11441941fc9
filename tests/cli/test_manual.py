"""The README, the tutorials, and the pages on commands, recipes and CI run as written."""

import re
import shutil
from pathlib import Path

import pytest

import kbuild
from kbuild.llm.ferrum import find_recipe
from tests.support.manual import blocks, follow, page
from tests.support.programs import run
from tests.support.projects import ROOT

PAGES = ["README.md", *sorted(str(each.relative_to(ROOT)) for each in ROOT.glob("docs/**/*.md"))]
SAXPY = ROOT / "examples/saxpy/kbuild.toml"


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    for folder in ("examples", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)


def shell(script):
    return run("bash", "-euc", script).stdout


@pytest.mark.nvcc
def test_the_readmes_way_to_a_wheel():
    follow(page("README.md").split("## From nothing to a checked wheel\n")[1])


@pytest.mark.nvcc
def test_the_authors_tutorial(tmp_path):
    site = tmp_path / "site"
    follow(page("docs/tutorials/author.md"), PIP_TARGET=site, PIP_NO_DEPS=1, PYTHONPATH=site)


@pytest.mark.units
def test_the_engine_builders_tutorial_and_then_the_operators():
    follow(page("docs/tutorials/engine-builder.md"))
    unpack_a_plain_image(Path("image"))
    follow(page("docs/tutorials/operator.md"))


def unpack_a_plain_image(root):
    """This machine's C and C++ runtimes, and no CUDA."""
    (root / "usr/lib").mkdir(parents=True)
    (root / "usr/lib/os-release").touch()
    runtime = run("g++", "-print-file-name=libstdc++.so.6").stdout.strip()
    for library in (runtime, *re.findall(r"/\S+", run("ldd", runtime).stdout)):
        shutil.copy(library, root / "usr/lib")


@pytest.mark.parametrize(
    "block",
    [
        "```console\n$ echo yes\nno\n```",
        "```console\n$ echo yes, and more\nyes\n```",
        "```console\n$ false\n...\n```",
        "```console\n$ echo error: none\nerror: none\n```",
        "```sh\nfalse\ntrue\n```",
    ],
)
def test_a_page_that_is_wrong_cannot_be_followed(block):
    with pytest.raises(AssertionError):
        follow(block)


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


def test_the_readme_leads_to_every_page():
    assert [name for name in PAGES[1:] if f"]({name})" not in page("README.md")] == []


@pytest.mark.parametrize("name", PAGES)
def test_every_link_leads_somewhere(name):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page(name)):
        file, _, anchor = target.partition("#")
        path = (ROOT / name).parent / file if file else ROOT / name
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
