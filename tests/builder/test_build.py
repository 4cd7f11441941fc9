"""Whole builds, of C units."""

import ctypes

import pytest

import kbuild
from kbuild.builder.cache import Cache
from tests.llm.abi.exports import Descriptor
from tests.support.programs import linked_copy, run
from tests.support.projects import contents

pytestmark = pytest.mark.slow

VARIANTS = """
[[units.answer.variants]]
name = "w{width}"
source = "variant.c"
traits.width = [1, 20, 300]
kernels = { small = 1 }
"""
ADDING_UP = {
    "answer.c": "int total;\nint answer(void) { return total; }\n",
    "variant.c": "extern int total;\n"
    "__attribute__((constructor)) static void add(void) { total += KBUILD_WIDTH; }\n",
}


def test_a_unit_exports_its_names_and_a_descriptor_that_works(project):
    source = (
        "#include <kbuild/error.h>\nint helper(void) { return 1; }\n"
        'int answer(void) { kbuild_set_error("no good"); return helper(); }\n'
    )
    result = project.write({"answer.c": source}).extend("abi_version = 3").build()
    names = {export.name for export in result.verified["answer"].binary.exports}
    assert names == {"answer", "kbuild_answer_descriptor"}

    library = ctypes.CDLL(str(project.out / "libanswer.so"))
    library.kbuild_answer_descriptor.restype = ctypes.POINTER(Descriptor)
    said = library.kbuild_answer_descriptor().contents
    assert (said.struct_size, said.abi_version, said.operator_name) == (24, 3, b"demo.cuda.answer")
    library.answer()
    assert [said.take_error(), said.take_error()] == [b"no good", None]


def test_the_environment_adds_no_unrecorded_input(project, monkeypatch):
    for name in ("CFLAGS", "CXXFLAGS", "LDFLAGS"):
        monkeypatch.setenv(name, "--no-such-flag")
    project.build()
    assert project.call() == 42


def test_adding_a_variant_compiles_that_variant_alone(project):
    project.write(ADDING_UP).extend(VARIANTS).build(variants="w1")
    result = project.build(variants="w1 w300")
    assert result.compiled == ("answer.w300",)
    assert project.call() == 301
    held = result.verified["answer"].manifest.variants
    assert {each.name: each.traits for each in held} == {"w1": {"width": 1}, "w300": {"width": 300}}
    assert result.plan.summary(1).work_item == "answer.w300"


def test_the_longest_job_starts_first(project, cli):
    longest = VARIANTS.replace("[1, 20, 300]", "4000").replace("small = 1", "large = 9")
    project.write(ADDING_UP).extend(VARIANTS + longest)
    steps = cli("build", *project.arguments, "--jobs", "1").stderr.splitlines()
    assert [step.split()[0] for step in steps] == [f"[{done}/7" for done in range(8)]
    assert steps[1].endswith("answer.w4000")
    assert all(" answer.w" in step for step in steps[2:5])


def test_names_and_values_from_a_recipe_stay_text(project):
    odd = "a b;$(touch x)`touch y`${CMAKE_COMMAND}'#é]]"
    files = {
        f"{odd}/{odd}.c": "#include <value.h>\nconst char* answer(void) { return SAME(TEXT); }",
        f"{odd}/value.h": "#define SAME(x) x\n",
    }
    project.write(files).replace("answer.c", f"{odd}/{odd}.c").replace('"include"', f'"{odd}"')
    project.extend(f'defines.TEXT = "\\"{odd}\\""').build()
    assert project.call(result=ctypes.c_char_p).decode() == odd


def test_a_damaged_cache_is_rebuilt_to_the_same_bytes(project):
    project.build()
    before = contents(project.out)
    for entry in Cache().folder.glob("*/*"):
        entry.write_bytes(entry.read_bytes()[:-1] + b"?")
    assert len(project.build().compiled) == 2
    assert contents(project.out) == before


def test_the_cache_keeps_to_its_limit(project, monkeypatch):
    monkeypatch.setenv("KBUILD_CACHE_SIZE", "1k")
    project.build()
    assert project.call() == 42
    assert Cache().usage().bytes <= 1024


def test_no_key_makes_a_development_key_and_unsigned_makes_none(project, cli):
    arguments = ["build", "--recipe", project.recipe, "--out", project.out]
    assert "unsigned" in cli(*arguments, "--unsigned").stdout
    with pytest.raises(kbuild.BadSignature):
        kbuild.verify(project.out)
    assert "made and trusted this machine's development key" in cli(*arguments).stderr
    assert kbuild.verify(project.out).signer.development


def test_the_private_key_reaches_no_compiler_cache_or_bundle(project, cli, monkeypatch, tmp_path):
    secret = project.key.private.read_text()
    monkeypatch.setenv("KBUILD_SIGNING_KEY", secret)
    spy = project.script("spy", f'env >>"{tmp_path}/seen"\nexec "$@"')
    outcome = cli("build", *project.keyless_arguments, "--launcher", spy)
    kbuild.verify(project.out, trust=project.key.public)
    files = [tmp_path / "seen", *project.out.rglob("*"), *Cache().folder.rglob("*")]
    texts = [path.read_bytes() for path in files if path.is_file()]
    body = secret.splitlines()[1].encode()
    assert not any(body in text for text in [*texts, (outcome.stdout + outcome.stderr).encode()])


def test_a_launcher_gets_the_users_temporary_folder_and_not_the_builds(project, tmp_path):
    """An sccache-dist server lacks the build's, and ptxas needs it for a source with no kernel."""
    project.build(launcher=project.script("a=spy", f'echo "$TMPDIR" >"{tmp_path}/seen"\nexec "$@"'))
    assert (tmp_path / "seen").read_text() == f"{tmp_path}/tmp\n"


def test_a_library_that_the_recipe_names_is_linked_and_recorded(project, toolkit_root, tmp_path):
    toolkit = linked_copy(toolkit_root, tmp_path / "cuda")
    (tmp_path / "extra.c").write_text("int extra(void) { return 7; }\n")
    library = toolkit / "lib/libcuextra.so.13"  # as NVIDIA's wheels have it: no unversioned name
    link = ["gcc", "-shared", f"-Wl,-soname,{library.name}", "-o", library, tmp_path / "extra.c"]
    run(*link)

    project.write({"answer.c": "int extra(void);\nint answer(void) { return extra(); }\n"})
    verified = project.extend('libraries = ["cuextra"]').build(toolkit=toolkit).verified
    assert library.name in verified["answer"].manifest.needed
    ctypes.CDLL(str(library))
    assert project.call() == 7
