"""Builds that go wrong: each says why, and leaves the earlier bundle and the cache sound."""

import os
import resource
import select
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import partial

import pytest

from tests.support.projects import contents

pytestmark = pytest.mark.slow


@pytest.fixture
def built(project):
    """A project with a bundle, and an edit that is not built yet."""
    project.build()
    return project.write({"include/value.h": "#define VALUE 43\n"})


def launcher(project, script):
    return ["--launcher", project.script("launcher", script)]


@contextmanager
def building(project, *arguments, **options):
    command = [sys.executable, "-m", "kbuild", "build", *project.arguments, *arguments]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, start_new_session=True, **pipes, **options) as child:
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)


FAULTS = {
    "syntax": ("\nint answer(void) { oops }", "BuildFailed", ["$ ", "-O3", "project/answer.c:2:"]),
    "undefined function": (
        "int absent(void); int answer(void) { return absent(); }",
        "BuildFailed",
        ["linking libanswer.so failed", "undefined reference to `absent'"],
    ),
    "an error near a talk of memory": (
        'int answer(void) { return oops("out of memory, Killed"); + }',
        "BuildFailed",
        ["compiling answer.answer.c failed"],
    ),
    "absent export": ("int other(void) { return 0; }", "MissingExport", ["answer"]),
    "export is data": ("int answer = 1;", "MissingExport", ["answer"]),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_fault_in_the_source_is_shown_and_replaces_nothing(built, cli, case):
    source, kind, shown = FAULTS[case]
    before = contents(built.out)
    outcome = cli("build", *built.write({"answer.c": source}).arguments)
    assert outcome.status == 1
    for text in (f"error: {kind}", *shown):
        assert text in outcome.stderr
    assert contents(built.out) == before


def test_an_unsigned_build_is_held_to_the_recipe_too(project, cli):
    project.write({"answer.c": "int other;"})
    outcome = cli("build", *project.keyless_arguments, "--unsigned", "--json")
    assert outcome.kinds == ["MissingExport"]


def test_a_warning_is_shown_by_every_build_with_its_control_characters_escaped(project, cli):
    project.write({"include/value.h": '#define VALUE 1\n#warning "mind \x1b[2J this"\n'})
    for _ in ("compiled", "from the cache"):
        outcome = cli("build", *project.arguments)
        assert "project/include/value.h:2:" in outcome.stderr
        assert "\x1b" not in outcome.stderr


def test_a_compiler_killed_by_the_kernel_points_to_memory(project, cli):
    outcome = cli("build", *project.arguments, *launcher(project, "kill -KILL $$"), "--jobs", "3")
    assert "lack of memory" in outcome.stderr
    assert "--jobs from 3" in outcome.stderr


@pytest.mark.parametrize(
    "how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL], ids=lambda how: how.name
)
def test_a_stopped_build_leaves_no_compiler_and_keeps_its_finished_jobs(built, how):
    before = contents(built.out)
    built.write({"more.c": "int more;"}).replace('"answer.c"', '"answer.c", "more.c"')
    # One compile never ends, and holds this pipe open for as long as it lives.
    os.mkfifo(pipe := built.folder / "pipe")
    options = launcher(built, f'case "$*" in *answer.c*) sleep 600 >"{pipe}";; esac\nexec "$@"')
    # A shell starts background jobs with SIGINT ignored, which the build would inherit.
    heed_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with building(built, *options, "--jobs", "2", preexec_fn=heed_sigint) as child:
        assert any("more.c" in line for line in child.stdout)
        with pipe.open() as held:
            child.send_signal(how)
            assert select.select([held], [], [], 60)[0], "a compiler lives on"
        rest = child.stdout.read()
    assert "Traceback" not in rest
    assert ("Interrupted" in rest) == (how != signal.SIGKILL)
    assert contents(built.out) == before
    assert built.build(launcher="env").compiled == ("answer.answer.c",)
    assert built.call() == 43


def test_a_full_disk_leaves_the_earlier_bundle(built):
    before = contents(built.out)
    # Past the limit a write fails as on a full disk: here for the new library, and nothing before.
    built.write({"answer.c": "char big[4 << 20] = {1};\nint answer(void) { return big[1] + 43; }"})

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    with building(built, preexec_fn=limit_file_size) as child:
        output = child.stdout.read()
        assert child.wait() == 1
    assert "error: BuildFailed" in output
    assert contents(built.out) == before
    built.build()
    assert built.call() == 43


def test_a_cache_that_cannot_be_written_names_the_way_out(project, cli, tmp_path):
    (tmp_path / "cache").write_text("a file")
    outcome = cli("build", *project.arguments)
    assert "WriteFailed" in outcome.stderr
    assert "KBUILD_CACHE_DIR" in outcome.stderr


def test_two_builds_at_once_both_end_with_a_whole_bundle(built, cli):
    with building(built) as first, building(built) as second:
        outputs = [child.communicate()[0] for child in (first, second)]
    assert [first.returncode, second.returncode] == [0, 0], outputs
    assert cli("verify", built.out, "--trust", built.key.public).status == 0
    assert built.call() == 43
    assert built.build().compiled == ()


def test_out_never_takes_a_folder_that_is_no_bundle(project, cli):
    project.write({"bundle/thesis.txt": "years of work"})
    assert cli("build", *project.arguments).status == 2
    assert list(contents(project.out)) == ["thesis.txt"]
