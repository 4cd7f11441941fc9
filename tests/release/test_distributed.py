"""scripts/distributed-build takes minutes, so only its refusal is tested here."""

import os
import sys

import pytest

from tests.support.programs import run
from tests.support.projects import ROOT, Project


@pytest.mark.slow
def test_it_fails_where_the_sandbox_is_not_allowed(tmp_path):
    Project(tmp_path, None).script("bwrap", "echo no namespaces here >&2; exit 1")
    settings = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": ROOT / "scripts"}
    done = run(sys.executable, "-m", "distributed", cwd=tmp_path, status=1, **settings)
    assert ("run only as root" if os.geteuid() else "does not allow") in done.stderr
    assert not (tmp_path / "build").exists()
