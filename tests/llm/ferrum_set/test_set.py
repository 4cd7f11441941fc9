"""`build --ferrum`: on tiny units with the same names, and once on the built-in ones."""

import inspect
import json
import re
import shutil
from codecs import BOM_UTF8

import pytest

import kbuild
from kbuild.cli.main import run as run_kbuild
from kbuild.llm.ferrum import find_recipe
from tests.llm.ferrum_set import rules
from tests.llm.ferrum_set.checkouts import (
    CATALOG,
    CONTRACT,
    UNITS,
    as_the_engine_writes,
    checkout_files,
    definition,
    write_checkout,
)
from tests.llm.ferrum_set.rules import LOCK, broken_rules
from tests.support.programs import run
from tests.support.projects import Project, contents, sha256

pytestmark = [pytest.mark.nvcc, pytest.mark.slow]

DIGEST = "0" * 64
MOE = definition("vllm_moe_marlin")


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    """Only `vllm_marlin` has a kernel, and `extra` is none of ferrum's."""
    text = '[bundle]\nname = "tiny"\nversion = "1.0"\nlicenses = ["LICENSE"]\n'
    files = {"LICENSE": "Take it.\n"}
    for unit in (*UNITS, "extra"):
        source = f"{unit}.cu" if unit == "vllm_marlin" else f"{unit}.cpp"
        text += f'[units.{unit}]\noperator = "ferrum.cuda.{unit}"\nsources = ["{source}"]\n'
        text += f'exports = ["{unit}_stop", "{unit}_run"]\n'
        files[source] = f'extern "C" {{ void {unit}_run() {{}} void {unit}_stop() {{}} }}\n'
    files["vllm_marlin.cu"] += "__global__ void kernel(int* x) { *x = 1; }\n"
    project = Project(tmp_path_factory.mktemp("tiny"), None)
    return project.write({"kbuild.toml": text, **files}).recipe


@pytest.fixture
def asked(recipe):
    return checkout_files(find_recipe(recipe))


@pytest.fixture(scope="module")
def good_set(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ferrum")
    checkout = write_checkout(folder / "checkout", checkout_files(find_recipe(recipe)))
    words = ["build", "--recipe", recipe, "--ferrum", checkout, "--out", folder / "set"]
    assert run_kbuild(list(map(str, words))) == 0
    return folder / "set"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "set"


@pytest.fixture
def build(cli, recipe, asked, out, tmp_path):
    def building(*flags, **how):
        checkout = write_checkout(tmp_path / "checkout", asked, **how)
        return cli("build", "--recipe", recipe, "--ferrum", checkout, "--out", out, *flags)

    return building


def entries(folder):
    return json.loads((folder / LOCK).read_text())["artifacts"]


def manifest_of(folder, unit):
    return json.loads((folder / unit / "native_operator_manifest.json").read_text())


def put(document, path, value):
    *above, last = (int(each) if each.isdigit() else each for each in path.split("."))
    for step in above:
        document = document[step]
    document[last] = value(document[last]) if callable(value) else value


def backwards(items):
    return items[::-1]


def test_a_set_has_the_four_units_with_their_bindings_and_breaks_no_rule(good_set, asked):
    assert broken_rules(good_set, asked) == set()
    bound = {each["operator"]: len(each["operation_bindings"]) for each in entries(good_set)}
    assert bound == {f"ferrum.cuda.{unit}": 2 * (unit != "marlin") for unit in UNITS}
    assert (good_set / "marlin" / manifest_of(good_set, "marlin")["license_files"][0]).is_file()


# A change to the lock, to its second entry or to that entry's manifest, for each rule.
FAULTS = {
    "lock schema": ("lock.schema_version", 4),
    "operators in order": ("lock.artifacts", backwards),
    "some binding": ("lock.artifacts", lambda entries: entries[:1]),
    "distinct link names": ("entry.artifact_path", "lib/libmarlin.so"),
    "live catalog": ("lock.g03_catalog_sha256", DIGEST),
    "paths inside": ("entry.package_spec.path", "../set/{}".format),
    "evidence not empty": ("entry.source_build_logs.0.size_bytes", 0),
    "evidence size": ("entry.source_build_plan.size_bytes", 1),
    "evidence digest": ("entry.license_files.0.sha256", DIGEST),
    "evidence lists": ("entry.package_build_logs", []),
    "lock digests": ("entry.source_archive_sha256", str.upper),
    "manifest pinned": ("entry.manifest.path", "./{}".format),
    "catalog pinned": ("entry.g03_catalog.sha256", DIGEST),
    "contract pinned": ("entry.abi_contract_sha256", DIGEST),
    "required exports in order": ("entry.required_exports", backwards),
    "system libraries": ("entry.system_libraries", ["cublas", "cuda_runtime"]),
    "manifest schema": ("manifest.schema_version", 2),
    "native ABI": ("manifest.ferrum_native_abi_version", 2),
    "backend": ("manifest.backend", "cpu"),
    "texts": ("manifest.cuda_runtime_min", " "),
    "builder": ("manifest.build_summary.builder_sha", "0.1.0"),
    "elapsed": ("manifest.build_summary.elapsed_ms", 0.5),
    "capabilities": ("manifest.compute_capabilities", ["sm_89", "compute_80"]),
    "the GPU": ("manifest.compute_capabilities", ["sm_80"]),
    "exports": ("manifest.exports", backwards),
    "descriptor exported": ("manifest.descriptor_export", "other"),
    "descriptor namespaced": ("manifest.descriptor_export", "ferrum_native_op_descriptor"),
    "licences": ("manifest.license_files", ["../LICENSE"]),
    "bindings in order": ("manifest.operation_bindings", backwards),
    "entrypoints": ("manifest.operation_bindings.0.entrypoints", ["other"]),
    "entry repeats manifest": ("entry.inputs_sha256", DIGEST),
    "source pinned": ("entry.source_package_sha256", DIGEST),
    "one catalog": ("manifest.g03_catalog_sha256", DIGEST),
    "required exports": ("entry.required_exports", ["other"]),
    "operator ABI": ("manifest.operator_abi_version", "2"),
    "the engine's exports": ("manifest.exports", lambda names: names[:-1]),
    "live provider": ("manifest.operation_bindings.0.provider_version.minor", 9),
    "linkage": ("manifest.linkage", "static"),
    "library digest": ("manifest.binary_sha256", DIGEST),
}


@pytest.mark.parametrize("rule", re.findall(r'yield \(?\s*"(.+?)"', inspect.getsource(rules)))
def test_each_rule_notices_its_fault(good_set, asked, out, rule):
    shutil.copytree(good_set, out)
    lock, manifest = json.loads((out / LOCK).read_text()), manifest_of(out, "vllm_marlin")
    entry = lock["artifacts"][1]
    if rule == "symbol table":
        run("strip", out / entry["artifact_path"])
    else:
        put({"lock": lock, "entry": entry, "manifest": manifest}, *FAULTS[rule])
    (out / entry["manifest_path"]).write_bytes(as_the_engine_writes(manifest))
    (out / LOCK).write_bytes(as_the_engine_writes(lock))
    assert rule in broken_rules(out, asked)


def test_a_program_that_links_the_set_reads_each_descriptor(
    good_set, asked, toolkit_root, tmp_path
):
    symbols = [each["descriptor_export"] for each in entries(good_set)]
    (tmp_path / "engine.c").write_text(f"""
        #include <stdio.h>
        typedef struct {{ unsigned size, abi; const char* text[4]; }} Descriptor;
        const Descriptor {", ".join(f"*{symbol}(void)" for symbol in symbols)};
        void show(const Descriptor* d) {{
          printf("%u %u", d->size, d->abi);
          for (int i = 0; i < 4; i++) printf(" %s", d->text[i]);
          puts("");
        }}
        int main(void) {{ {" ".join(f"show({symbol}());" for symbol in symbols)} }}
    """)
    found = {"LD_LIBRARY_PATH": f"{good_set}/lib:{toolkit_root}/lib"}
    libraries = (f"-L{good_set}/lib", *(f"-l{unit}" for unit in UNITS))
    run("cc", "engine.c", *libraries, "-o", "engine", cwd=tmp_path, **found)
    digests = " ".join(sha256(as_the_engine_writes(asked[name])) for name in (CATALOG, CONTRACT))
    expected = [f"40 2 ferrum.cuda.{unit} 1 {digests}" for unit in UNITS]
    assert run(tmp_path / "engine", **found).stdout.splitlines() == expected


def test_a_manifest_lists_the_gpus_that_its_library_runs_on(good_set, build, out):
    for unit in ("marlin", "vllm_marlin"):
        listed = {*manifest_of(good_set, unit)["compute_capabilities"]}
        assert listed & {"sm_75", "sm_80", "sm_89", "sm_120"} == {"sm_80", "sm_89", "sm_120"}
    assert build("--arch", "8.9", "--unit", "vllm_marlin").status == 0
    assert manifest_of(out, "vllm_marlin")["compute_capabilities"] == ["sm_89"]
    assert "cuda_runtime" in entries(out)[0]["system_libraries"]


def test_another_cache_gives_the_same_library(good_set, build, out, tmp_path, monkeypatch):
    monkeypatch.setenv("KBUILD_CACHE_DIR", str(tmp_path / "cache"))
    assert "vllm_marlin.vllm_marlin.cu" in build("--unit", "vllm_marlin", "--json").json["compiled"]
    assert contents(out / "lib").items() < contents(good_set / "lib").items()


def test_files_saved_by_an_editor_give_the_same_set(good_set, build, out):
    def save(document):
        text = json.dumps(document, indent="\t", sort_keys=True)
        return BOM_UTF8 + text.replace("\n", "\r\n").encode()

    answer = build("--json", save=save).json
    assert (answer["lock"], answer["compiled"]) == (str(out / LOCK), [])
    assert contents(out) == contents(good_set)


@pytest.mark.parametrize(
    ("file", "path", "value", "says"),
    [
        (MOE, "operator_abi_version", "3", "operator ABI 3 of vllm_moe_marlin, not 1"),
        (MOE, "operator", "ferrum.cuda.moe", "calls vllm_moe_marlin ferrum.cuda.moe"),
        (MOE, "required_exports.0", "newer", "wants newer, which vllm_moe_marlin lacks"),
        (MOE, "required_exports.0", "newer", "does not know vllm_moe_marlin_run"),
        (MOE, "provider_bindings.0.entrypoints.0", "other", "wants other"),
        (MOE, "provider_bindings.0.provider_id", "provider.cuda.x", "binds provider.cuda.x"),
        (MOE, "schema_version", 2, "$.schema_version"),
        (CONTRACT, "ferrum_native_abi_version", "3", "ferrum_native_abi_version 3, not 2"),
        (CONTRACT, "descriptor_fields.0.c_type", "uint64_t", "uint64_t struct_size"),
        (CATALOG, "backend", "metal", "$.backend"),
        (CATALOG, "providers", backwards, "not sorted and unique"),
        (CATALOG, "providers.0.provider_version.major", 0, "provider_version.major"),
        (CATALOG, "providers.0.provider_implementation_fingerprint", "1", "fingerprint"),
    ],
)
def test_a_checkout_that_asks_for_something_else_is_refused(
    build, asked, out, file, path, value, says
):
    put(asked[file], path, value)
    outcome = build()
    assert (outcome.status > 0, says in outcome.stderr, out.exists()) == (True, True, False)


@pytest.mark.parametrize(
    ("file", "data", "says"),
    [
        (CONTRACT, None, "--ferrum takes a checkout"),
        (CATALOG, None, "runtime_vnext_cuda_catalog_input writes it"),
        (CATALOG, b"", "provider-catalog.json: Input data was truncated"),
        (CATALOG, "{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_is_missing_or_damaged_is_named(build, asked, file, data, says):
    del asked[file]
    asked |= {} if data is None else {file: data}
    outcome = build()
    assert (outcome.status, says in outcome.stderr) == (2, True)


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        (("--unit", "extra"), "ferrum links no unit extra"),
        (("--unit", "marlin"), "binds no operation to marlin"),
        (("--key", "key.pem"), "leave out --key"),
        (("--check",), "leave out --check"),
    ],
)
def test_options_that_cannot_give_a_set_are_refused(build, flags, says):
    outcome = build(*flags)
    assert (outcome.status > 0, says in outcome.stderr) == (True, True)


def test_a_set_replaces_a_set_and_nothing_else(good_set, build, cli, recipe, out, bundle):
    shutil.copytree(good_set, out)
    assert "is not a bundle" in cli("build", "--recipe", recipe, "--out", out).stderr
    (out / "lib/notes.txt").write_text("mine")
    assert "notes.txt is no part of the ferrum set" in build().stderr
    (out / "lib/notes.txt").unlink()
    assert build("--unit", "vllm_marlin").status == 0
    assert [path.name for path in out.glob("lib/*")] == ["libvllm_marlin.so"]

    shutil.rmtree(out)
    shutil.copytree(bundle, out)
    assert "is not a ferrum set" in build().stderr
    assert contents(out) == contents(bundle)


@pytest.mark.units
def test_the_built_in_units_are_only_linked_again(cli, ferrum_bundle, ferrum_public_key, out):
    asked = checkout_files(find_recipe())
    answer = cli(
        "build", "--ferrum", write_checkout(out.parent, asked), "--out", out, "--json"
    ).json
    assert {*answer["compiled"]} <= {f"{unit}.kbuild+addition" for unit in UNITS}
    assert broken_rules(out, asked) == set()
    bundle = kbuild.verify(ferrum_bundle, trust=ferrum_public_key)
    for unit in UNITS:
        manifest = manifest_of(out, unit)
        exports = {*bundle[unit].manifest.exports, manifest["descriptor_export"]}
        assert {*manifest["exports"]} == exports
