"""The stub says what the module does."""

import ast
import re
from pathlib import Path

import pytest

from kbuild import _native, packing

STUB = ast.parse(Path(packing.__file__).with_name("_native.pyi").read_text())


def without_annotations(function):
    for argument in ast.walk(function.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return ast.unparse(function.args)


def declared(body):
    functions = (node for node in body if isinstance(node, ast.FunctionDef))
    return {function.name: without_annotations(function) for function in functions}


def defined(namespace):
    """pybind11 gives `inspect` no signature, but writes one as the docstring's first line."""
    signatures = {}
    for name, member in vars(namespace).items():
        line = (getattr(member, "__doc__", None) or "").partition("\n")[0]
        if line.startswith(f"{name}("):
            line = re.sub(r"\(self: [^,)]+", "(self", line)
            signatures[name] = without_annotations(ast.parse(f"def {line}: ...").body[0])
    return signatures


def test_the_functions():
    assert declared(STUB.body) == defined(_native)


@pytest.mark.parametrize("name", ["LinkedBundle", "BuiltInBundle"])
def test_the_methods_with_their_keywords_and_defaults(name):
    (stub,) = (node for node in STUB.body if getattr(node, "name", "") == name)
    assert declared(stub.body) == defined(getattr(_native, name))
