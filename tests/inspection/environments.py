"""Small installations of real ELF files, and what this machine's loader says of them."""

import os
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import kbuild
from tests.support.programs import run

RELEASE = sysconfig.get_python_version()
TRIPLET = f"{os.uname().machine}-linux-gnu"

_OPENER = r"""
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char** paths) {
  for (int i = 1; i < count; ++i)
    if (!dlopen(paths[i], RTLD_NOW)) return fputs(dlerror(), stderr), 1;
  return 0;
}
"""


def library(path, *needs, has=(), uses=(), versions=None, rpath=None, runpath=None, **more):
    """Links one that needs no C library. `versions` gives each version's symbols."""
    source = [more.get("source", ""), *(f"void {name}(void) {{}}" for name in has)]
    source += [f"void {name}(void); void *at_{name} = {name};" for name in uses]
    flags = ["-shared", "-fPIC", "-nostdlib", f"-Wl,-soname,{more.get('soname', path.name)}"]
    flags += [f"-Wl,--disable-new-dtags,-rpath,{rpath}"] if rpath else []
    flags += [f"-Wl,--enable-new-dtags,-rpath,{runpath}"] if runpath else []
    path.parent.mkdir(parents=True, exist_ok=True)
    if versions:
        script = path.with_name("versions.map")
        script.write_text("".join(f"{name} {{ {has}; }};" for name, has in versions.items()))
        flags.append(f"-Wl,--version-script={script}")
    return _link(path, "\n".join(source), *flags, *more.get("flags", ()), *needs)


def opener(path, *flags):
    """A program that opens each of its arguments, as Python opens an extension."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return _link(path, _OPENER, *flags, "-ldl")


def _link(path, source, *arguments):
    command = ["gcc", "-xc", "-", "-xnone", "-o", path, "-Wl,--no-as-needed", *arguments]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Installation:
    def __init__(self, prefix, site):
        self.prefix, self.site = prefix, prefix / site
        self.elsewhere = prefix.with_name("elsewhere")  # what libraries were linked with
        self.site.mkdir(parents=True, exist_ok=True)

    def record(self, name, version, *files, requires=None):
        """As pip does."""
        folder = self.site / f"{name}-{version}.dist-info"
        write(folder / "RECORD", "".join(f"{one.relative_to(self.site)},,\n" for one in files))
        write(folder / "METADATA", f"Requires-Dist: {requires}\n" if requires else "")

    def verdict(self, file, **options):
        (report,) = kbuild.inspect(file, env=self.prefix, **options).libraries
        return report

    def scan(self, **options):
        reports = kbuild.inspect(env=self.prefix, **options).libraries
        return {Path(report.path).name: report for report in reports}


class Venv(Installation):
    def __init__(self, prefix):
        venv.create(prefix, symlinks=True)
        super().__init__(prefix, f"lib/python{RELEASE}/site-packages")

    def complaint(self, file, first="pass", **settings):
        """What its Python says on opening the file, after the statement `first`."""
        code = f"import ctypes, sys; {first}; ctypes.CDLL(sys.argv[1])"
        return run(self.prefix / "bin/python", "-c", code, file, status=None, **settings).stderr


class Conda(Installation):
    def __init__(self, prefix):
        super().__init__(prefix, "lib/python3.12/site-packages")
        write(prefix / "conda-meta/history")
        (prefix / "lib/python3.1").symlink_to("python3.12")
        opener(prefix / "bin/python3.12", "-Wl,--disable-new-dtags,-rpath,$ORIGIN/../lib")

    def complaint(self, file):
        return run(self.prefix / "bin/python3.12", file, status=None).stderr


class Image(Installation):
    def __init__(self, root, system=f"usr/lib/{TRIPLET}"):
        super().__init__(root, "usr/local/lib/python3.12/site-packages")
        self.system = root / system
        write(root / "etc/os-release")
        write(root / "etc/ld.so.conf", "include ld.so.conf.d/*.conf\n")
        self.glibc("2.17")

    def glibc(self, *releases):
        versions = {f"GLIBC_{one}": f"since_{one.replace('.', '_')}" for one in releases}
        return library(self.system / "libc.so.6", has=versions.values(), versions=versions)

    def ldconfig(self):
        run(shutil.which("ldconfig", path="/usr/sbin:/sbin"), "-r", self.prefix)
