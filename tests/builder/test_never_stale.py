"""After any edit, a build gives what a build from nothing would. And it reuses all else."""

import os
import shutil
from pathlib import Path

import pytest

from kbuild.errors import BuildFailed
from tests.support.programs import linked_copy, run
from tests.support.projects import Project, contents

pytestmark = pytest.mark.slow

ANSWER = "\n#ifndef VALUE\n#define VALUE 0\n#endif\nint answer(void) { return VALUE; }\n"
ASKING = "#if __has_include({})\n#define VALUE 1\n#endif"
EMBEDDING = """
__asm__(".section .rodata\\n.local data\\ndata: .incbin \\"data.bin\\"\\n.text");
extern const char data[] __attribute__((visibility("hidden")));
int answer(void) { return data[0]; }
"""


def defining(value):
    return f"#define VALUE {value}\n"


# What the source says, and the file that this reads.
READS = {
    "beside the source": ('#include "near.h"', "near.h"),
    "through another header": ("#include <outer.h>", "include/inner.h"),
    "above the recipe": ('#include "../above.h"', "../above.h"),
    "after a byte-order mark": ('\ufeff#include "near.h"\r\n', "near.h"),
    "across a line's end": ('#inc\\\nlude /* here */ "near.h"', "near.h"),
    "by a macro": ('#define CHOSEN "data/table.txt"\n#include CHOSEN', "data/table.txt"),
    "with a name that Make escapes": ('#include "a b#$:c.h"', "a b#$:c.h"),
    "by an absolute path": ('#include "{folder}/../far away/v.h"', "../far away/v.h"),
}


@pytest.mark.parametrize("case", READS)
def test_an_edit_counts_though_size_and_time_stay(project, case):
    line, header = READS[case]
    source = line.format(folder=project.folder) + ANSWER
    project.write({"answer.c": source, "include/outer.h": '#include "inner.h"'})
    for value in (1, 2):
        os.utime(project.write({header: defining(value)}).folder / header, (0, 0))
        assert project.answer() == value


# What the source says, a file that changes its answer to 1 by being there, and the answer without.
LOOKS = {
    "beside the source": ('#include "value.h"', "value.h", 42),
    "in an earlier folder": ("#include <value.h>", "first/value.h", 42),
    "in a folder that is new too": ("#include <sys/types.h>", "first/sys/types.h", 0),
    "for a system header's own include": ("#include <errno.h>", "first/bits/errno.h", 0),
    "only asked about": (ASKING.format("<maybe.h>"), "include/maybe.h", 0),
    "asked about by a macro": ('#define M "maybe.h"\n' + ASKING.format("M"), "maybe.h", 0),
}


@pytest.mark.parametrize("case", LOOKS)
def test_a_file_that_was_looked_for_counts_when_it_comes_and_goes(project, case):
    line, header, without = LOOKS[case]
    project.write({"answer.c": line + ANSWER, "first/other.h": ""})
    project.replace('["include"]', '["first", "include"]')
    assert project.answer() == without
    assert project.write({header: defining(1)}).answer() == 1
    (project.folder / header).unlink()
    assert project.build().compiled == ()
    assert project.call() == without


def test_a_remembered_digest_never_outlives_a_write(project, monkeypatch):
    monkeypatch.setattr("kbuild.builder.compile.contents._SETTLED_AFTER", 0)
    header = project.folder / "include/value.h"
    for value in (1, 2, 3):
        with header.open("r+") as file:  # the same inode, size and time
            file.write(defining(f"{value} "))
        os.utime(header, (0, 0))
        assert project.answer() == value


def test_a_linked_include_folder_is_followed_as_the_system_follows_it(project):
    for value in (1, 2):
        headers = {"inner/value.h": '#include "../up.h"', "up.h": defining(value)}
        project.write({f"v{value}/{name}": text for name, text in headers.items()})
    link = project.write({"up.h": defining(9)}).replace('"include"', '"link"').folder / "link"
    for value in (1, 2):
        link.unlink(missing_ok=True)
        link.symlink_to(f"v{value}/inner")
        assert project.answer() == value


@pytest.mark.parametrize("launcher", [None, "env"])
def test_a_file_that_the_assembler_embeds_counts(project, launcher):
    project.write({"answer.c": EMBEDDING})
    for value in (1, 2):
        assert project.write({"data.bin": bytes([value])}).answer(launcher=launcher) == value


def test_a_header_saved_during_its_compile_is_cached_under_neither_content(project):
    header, once = project.folder / "include/value.h", project.folder / "once"
    save = f'[ -e "{once}" ] || {{ touch "{once}"; echo "#define VALUE 7" >"{header}"; }}'
    editor = project.script("editor", f'"$@" || exit\ncase "$*" in *answer.c*) {save};; esac')
    assert project.answer(launcher=editor) == 7
    assert project.answer() == 7
    assert project.write({header: defining(42)}).answer() == 42


def test_a_header_saved_during_one_compile_costs_no_later_one(project):
    project.write({"b.c": "#include <value.h>\n", "c.c": "#include <value.h>\n"})
    log = project.replace('"answer.c"', '"*.c"').folder / "log"
    save = f'[ -e "{log}" ] || touch "{project.folder}/include/value.h"'
    editor = project.script("editor", f'"$@" || exit\n{save}\necho "$@" >>"{log}"\nsleep 0.5')
    project.build(launcher=editor, jobs=1)
    assert [log.read_text().count(f"answer.{name}/main.c\n") for name in ("answer.c", "c.c")] == [
        2,
        1,
    ]


def test_a_header_that_never_rests_is_named(project):
    save = f'echo "// more" >>"{project.folder}/include/value.h"'
    with pytest.raises(BuildFailed, match=r"include/value\.h changed each time"):
        project.build(launcher=project.script("editor", f'"$@" && {save}'))


def test_what_a_wrapper_adds_counts(project, monkeypatch):
    project.write({"answer.c": ANSWER})
    wrapper = project.script("g++", f'exec {shutil.which("g++")} -DVALUE="$CHOSEN" "$@"')
    monkeypatch.setenv("CXX", str(wrapper))
    for value in (1, 2):
        monkeypatch.setenv("CHOSEN", str(value))
        assert project.answer() == value


@pytest.mark.parametrize("program", ["as", "ld"])
def test_the_programs_behind_the_compiler_count(project, monkeypatch, program):
    real, digests = shutil.which(program), set()
    monkeypatch.setenv("PATH", str(project.folder / "bin"), prepend=":")
    for release in (1, 2):
        project.script(f"bin/{program}", f'exec {real} "$@"  # {release}')
        digests.add(project.digest())
    assert len(digests) == 2


def test_a_compiler_that_is_reached_by_two_paths_is_one(project, monkeypatch):
    project.build()
    (link := project.folder / "programs").symlink_to(Path(shutil.which("g++")).parent)
    monkeypatch.setenv("PATH", str(link), prepend=":")
    assert project.build().compiled == ()


@pytest.mark.nvcc
def test_a_toolkit_is_known_by_its_bytes_not_its_place(project, toolkit_root, tmp_path):
    project.write({"k.cu": 'extern "C" void answer() {}'}).replace("answer.c", "k.cu").build()
    copy = linked_copy(toolkit_root, tmp_path / "cuda")
    assert project.build(toolkit=copy).compiled == ()
    (copy / "bin/ptxas").unlink()
    shutil.copy(toolkit_root / "bin/ptxas", copy / "bin/ptxas")
    with (copy / "bin/ptxas").open("ab") as ptxas:
        ptxas.write(b"\0")
    assert project.build(toolkit=copy).compiled == ("answer.k.cu",)


def test_a_library_that_is_linked_in_counts(project, toolkit_root, tmp_path):
    toolkit, source = linked_copy(toolkit_root, tmp_path / "cuda"), tmp_path / "extra.c"
    (toolkit / "lib/libextra.so").write_text(f"INPUT({tmp_path}/extra.o)")
    project.write({"answer.c": "int extra(void);\nint answer(void) { return extra(); }"})
    project.extend('libraries = ["extra"]')
    for value in (1, 2):
        source.write_text(f"int extra(void) {{ return {value}; }}")
        run("gcc", "-c", "-fPIC", source, cwd=tmp_path)
        assert project.answer(toolkit=toolkit) == value


def test_every_setting_and_every_source_moves_the_inputs_digest(project):
    digests = [project.digest()]
    for line in ("defines.A = 1", 'flags = ["-O2"]', 'libraries = ["m"]', "abi_version = 2"):
        digests.append(project.extend(line).digest())
    digests.append(project.write({"include/value.h": defining(43)}).digest())
    assert len(set(digests)) == len(digests)


def test_times_places_and_other_files_do_not_count(project, tmp_path):
    project.build()
    copy = Project(shutil.copytree(project.folder, tmp_path / "deeper/els where"), project.key)
    os.utime(copy.folder / "answer.c", (1, 1))
    copy.write({"include/unused.h": "", "notes.txt": ""}).extend("# a comment")
    assert copy.build().compiled == ()
    assert contents(copy.out) == contents(project.out)


def test_an_edit_costs_its_own_compile_and_no_cmake(project, monkeypatch):
    project.build()
    monkeypatch.setattr("kbuild.builder.compile.project.output_of", None)
    assert project.write({"include/value.h": defining(1)}).build().compiled == ("answer.answer.c",)


def test_an_include_that_the_compiler_never_reaches_need_not_exist(project):
    unreached = '#if 0\n#include "absent.h"\n#include ABSENT\n#endif\n'
    quoted = 'const char* text = R"(\n#include "/dev/zero"\n)";\nextern "C" int answer();\n'
    project.write({"answer.cpp": unreached + quoted + ANSWER}).replace("answer.c", "answer.cpp")
    assert project.answer() == 0
