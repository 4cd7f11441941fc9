"""Writes bundles while killed, short of space or racing. Run as a program, since it forks.

Each scenario takes a folder and a key, and prints the version found after each attempt.
"""

import itertools
import os
import resource
import signal
import sys
from pathlib import Path

import kbuild
from kbuild.api.sign import sign
from kbuild.bundle import writer
from kbuild.errors import WriteFailed
from kbuild.trust.keys import load_signing_key
from tests.support.bundles import Key, make_bundle

_CHANGES = ("open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "ctypes.dlsym")


def in_a_child(work):
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def neighbours(out):
    return [path.name for path in out.parent.iterdir()]


def version_at(out, key):
    return kbuild.verify(out, trust=key.public).version


def was_killed(work, last_step):
    """Run `work` in a child that dies just before that step among its file operations."""
    steps = itertools.count()

    def hook(event, arguments):
        if event in _CHANGES and next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    status = status_of(in_a_child(lambda: (sys.addaudithook(hook), work())))
    assert status in (0, -signal.SIGKILL)
    return status != 0


def killed_at_every_step(out, key):
    for step in itertools.count():
        make_bundle(out, key, version="old")
        assert neighbours(out) == [out.name], "the next write clears up"
        killed = was_killed(lambda: make_bundle(out, key, version="new"), step)
        if out.exists():
            print(version_at(out, key))
        else:
            [retired] = out.parent.glob("*retired")
            print(f"{version_at(retired, key)}-aside")
        if not killed:
            return


def killed_while_signing(out, key):
    make_bundle(out, key, version="old")
    for step in itertools.count():
        if not was_killed(lambda: sign(out, [key.private]), step):
            return
        print(version_at(out, key))


def killed_without_an_exchange(out, key):
    writer.exchange = lambda first, second: False
    killed_at_every_step(out, key)


def short_of_space(out, key):
    make_bundle(out, key, version="old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, resource.RLIM_INFINITY))
    try:
        make_bundle(out, key, version="new")
    except WriteFailed:
        print(version_at(out, key), *neighbours(out))
    resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    print(version_at(make_bundle(out, key, version="new"), key))


def racing(out, key):
    def write_often(name):
        for turn in range(10):
            make_bundle(out, key, version=f"{name}.{turn}")

    make_bundle(out, key)
    children = [in_a_child(lambda name=name: write_often(name)) for name in "ab"]
    assert [status_of(pid) for pid in children] == [0, 0]
    print(version_at(out, key), *neighbours(out))


if __name__ == "__main__":
    scenario, out, private, public = sys.argv[1], *map(Path, sys.argv[2:])
    globals()[scenario](out, Key(private, public, load_signing_key(private)))
