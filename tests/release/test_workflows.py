"""What the workflows let other people's code do."""

import re

import pytest
import yaml

from tests.support.programs import require_program, run
from tests.support.projects import ROOT

FILES = sorted(ROOT.glob(".github/**/*.y*ml"))


def mappings(node):
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        yield from mappings(child)


def test_the_workflows_pass_actionlint():
    require_program("actionlint")
    run("actionlint", *ROOT.glob(".github/workflows/*.yml"), cwd=ROOT)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_every_action_is_ours_or_pinned_by_commit(file):
    used = [step["uses"] for step in mappings(yaml.safe_load(file.read_text())) if "uses" in step]
    assert used
    assert [name for name in used if not re.fullmatch(r"\./.+|.+@[0-9a-f]{40}", name)] == []


def test_only_the_signing_step_sees_a_secret():
    release = yaml.safe_load((ROOT / ".github/workflows/release.yml").read_text())
    signing = {
        "run": "scripts/release sign",
        "env": {"KBUILD_SIGNING_KEY": "${{ secrets.KBUILD_SIGNING_KEY }}"},
    }
    assert signing in release["jobs"]["sign"]["steps"]
    assert sum(file.read_text().count("secrets") for file in FILES) == 1
    assert [name for name, job in release["jobs"].items() if "environment" in job] == ["sign"]
