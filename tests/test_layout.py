"""The rules of the source tree that import-linter cannot express."""

import re
import tomllib
from collections import Counter

from tests.support.manual import page
from tests.support.projects import ROOT

PACKAGE = ROOT / "python/kbuild"
# These may know the built-in kernels. Whatever else there is, or will be, is the core.
USERS_OF_THE_CORE = {"llm", "api", "cli", "packing.py", "_native.pyi"}
PARTICULAR = re.compile(r"marlin|attention|ferrum|vllm", re.IGNORECASE)


def core_sources():
    for top in (PACKAGE, ROOT / "csrc"):
        for path in sorted(top.rglob("*")):
            is_source = re.fullmatch(r"\.(pyi?|c|cpp|cuh?|h|txt|toml)", path.suffix)
            if is_source and path.relative_to(top).parts[0] not in USERS_OF_THE_CORE:
                yield path.relative_to(ROOT)


def test_the_core_names_none_of_the_built_in_kernels():
    texts = {str(path): f"{path}\n{(ROOT / path).read_text()}" for path in core_sources()}
    assert {"python/kbuild/resolver/resolve.py", "csrc/loader/module.cpp"} <= texts.keys()
    assert [path for path, text in texts.items() if PARTICULAR.search(text)] == []


def test_no_public_class_name_stands_twice():
    texts = (path.read_text() for path in PACKAGE.rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"(?m)^class ([A-Z]\w*)", text))
    assert names["VerifiedBundle"] == 1
    assert [name for name, count in names.items() if count > 1] == []


def test_the_manual_has_every_package_in_the_order_of_imports():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    layers = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    height = {name: -index for index, row in enumerate(layers) for name in row.split(" | ")}
    table = page("docs/architecture.md").split("| In `python/kbuild/` |")[1].split("\n\n")[0]
    listed = re.findall(r"\w+", " ".join(re.findall(r"(?m)^\| (`.*?) \|", table)))
    assert set(listed) == height.keys()
    assert listed == sorted(listed, key=height.get)
