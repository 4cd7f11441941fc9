"""A program against the first release's public interface. It passes there, and is never edited.

Run it in an empty folder. It needs no compiler and no GPU.
"""

import ctypes
import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy

import kbuild
from kbuild import errors, packing

HERE = Path(__file__).parent
BUNDLE, KEY, MODEL = HERE / "bundle", HERE / "key.pub.pem", HERE / "config.json"
RECIPE, (WHEEL,) = HERE / "recipe/kbuild.toml", HERE.glob("*.whl")
UNITS = ("marlin", "vllm_marlin", "vllm_moe_marlin", "vllm_paged_attention_v2")
INPUTS = "0fac4c00e8e4ed052d0494d1d76ac9cd33bf99cebe6d47d9c34cabd88d8694b4"
KEY_ID = "2322fc1a8cea5b6344cb81eb322a5fd824dabb7a38b9bada4818234c096384ce"

NAMES = """AlreadyMaterialized ArtifactMismatch BadSignature BoundaryMismatch FragmentMismatch
InvalidArtifact KbuildError KernelError Kernels MissingArtifact MissingCapability MissingExport
ProductMismatch UnexpectedExport UnsupportedTarget VerifiedBundle WrongBackend admit build inspect
load packing plan verify"""
PACKING = """Routing Weight awq block_fp8 compressed_tensors fp8 gptq integers mxfp4 nvfp4
pack_zero_points padded_shape permute_bias permute_scales route stack tile_weights to_torch"""
OPERATIONS = """linear linear_sizes classic_linear classic_sizes grouped_linear grouped_sizes
experts experts_sizes attention attention_sizes repack_gptq repack_block_fp8
repack_block_fp8_scales set_profile clear_profile"""
ERRORS = {
    "AlreadyMaterialized": "bundle",
    "ArtifactMismatch": "file reason",
    "BadSignature": "reason",
    "BoundaryMismatch": "argument expected actual",
    "BuildFailed": "reason command output",
    "FragmentMismatch": "unit actual",
    "InvalidArtifact": "subject reason",
    "InvalidRecipe": "recipe place reason",
    "InvalidTarget": "spelling reason",
    "InvalidUsage": "reason",
    "KernelError": "export reason status",
    "LoadFailed": "library reason",
    "MissingArtifact": "unit operator",
    "MissingCapability": "operation storage geometry requirement remedy",
    "MissingExport": "unit export",
    "ProductMismatch": "expected actual remedy",
    "SourceUnavailable": "pin reason",
    "ToolchainError": "reason",
    "UnexpectedExport": "unit export",
    "UnreadableInput": "source reason",
    "UnsupportedTarget": "unit target reason remedy",
    "WriteFailed": "path reason",
    "WrongBackend": "unit actual",
}
CHOICE = "--recipe --unit --variant --arch --model --tp --kv-dtype --only --toolkit"
FLAGS = {
    "plan": f"{CHOICE} --kernels",
    "build": f"{CHOICE} --out --key --unsigned --jobs --launcher --sources",
    "vendor": "--recipe",
    "cache": "--max-size",
}


def raised(kind, call, *arguments, **keywords):
    try:
        call(*arguments, **keywords)
    except kind as error:
        return error
    raise AssertionError(f"{call} did not raise {kind}")


def output_of(*arguments, status=0):
    line = [sys.executable, "-m", "kbuild", *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def command(*arguments, status=0):
    answer = json.loads(output_of(*arguments, "--json", status=status))
    assert (answer["ok"], bool(answer["errors"])) == (status == 0, status != 0)
    return answer


def has(answer, keys):
    """Later releases may add keys."""
    assert set(keys.split()) <= set(answer), set(keys.split()) - set(answer)


def use_the_names():
    has(kbuild.__all__, NAMES)
    has(dir(packing), PACKING)
    has(dir(kbuild.Kernels), OPERATIONS)
    for kind, fields in ERRORS.items():
        error = getattr(errors, kind)(*fields.split())
        assert isinstance(error, kbuild.KbuildError)
        assert [getattr(error, field) for field in fields.split()] == fields.split()
    for name, flags in FLAGS.items():
        has(output_of(name, "--help").split(), flags)


def verify():
    asked = {"recipe": "ferrum", "expect": "ferrum==0.1.0", "inputs": INPUTS, "driver": "580"}
    workload = {"models": [MODEL], "tp": 2, "kv_dtype": "f16", "only": ["attention", "linear"]}
    for path in (BUNDLE, WHEEL):
        found = kbuild.verify(path, trust=[KEY], gpus=["A100"], no_jit=True, **asked, **workload)
        assert isinstance(found, kbuild.VerifiedBundle)
        assert (found.name, found.version, found.inputs_digest) == ("ferrum", "0.1.0", INPUTS)
        assert (found.signer.key_id, tuple(unit.name for unit in found)) == (KEY_ID, UNITS)
    one = kbuild.verify(BUNDLE, trust=KEY, units=["marlin"])
    assert ("marlin" in one, "vllm_marlin" in one, len(one)) == (True, False, 1)

    raised(kbuild.BadSignature, kbuild.verify, BUNDLE, trust=[])
    error = raised(kbuild.ProductMismatch, kbuild.verify, BUNDLE, trust=KEY, expect="ferrum==2")
    assert (error.expected, error.actual) == ("ferrum==2", "ferrum==0.1.0")
    error = raised(kbuild.UnsupportedTarget, kbuild.verify, BUNDLE, trust=KEY, gpus="T4")
    assert error.unit == "vllm_marlin"
    (shutil.copytree(BUNDLE, Path("changed")) / "libmarlin.so").write_bytes(b"")
    error = raised(kbuild.ArtifactMismatch, kbuild.verify, "changed", trust=KEY)
    assert error.file == "libmarlin.so"


def load():
    verified = kbuild.verify(BUNDLE, trust=KEY)
    kernels = kbuild.load(verified)
    raised(kbuild.AlreadyMaterialized, kbuild.load, verified)
    assert (kernels.name, kernels.version, kernels.units) == ("ferrum", "0.1.0", UNITS)
    assert len({kernels.address(export) for export in kernels.exports}) == 20

    head_size = ctypes.c_int()
    attention = kernels.function("ferrum_vllm_paged_attention_v1_f16_h128_b16")
    attention(ctypes.addressof(head_size), 0, 0, 0, 1, 1.0, 0, 0, 1, 1, 1, 0, 0, 0, 16, None)
    assert head_size.value == 128
    repack = kernels.function("ferrum_vllm_gptq_marlin_repack")
    error = raised(kbuild.KernelError, repack, None, None, None, 16, 64, 3, 0, 0, None)
    assert (error.export, error.status) == ("ferrum_vllm_gptq_marlin_repack", 3)

    product = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(kernels.address("ferrum_marlin_mm"))
    product(ctypes.create_string_buffer(184))
    assert kernels.take_error("vllm_marlin") == "ferrum_marlin_mm: another struct"
    assert kernels.take_error("vllm_marlin") is None

    on_the_host = numpy.zeros((2, 64), "int32")
    error = raised(kbuild.BoundaryMismatch, kernels.repack_gptq, on_the_host, on_the_host, bits=4)
    assert error.argument == "qweight"


def load_the_wheel():
    with zipfile.ZipFile(WHEEL) as wheel:
        wheel.extractall("site")
    sys.path.append(str(Path("site").absolute()))
    import ferrum_kernels

    assert ferrum_kernels.verify(recipe="ferrum", gpus=["H100"]).signer.key_id == KEY_ID
    kernels = ferrum_kernels.load()
    assert kernels is ferrum_kernels.load()
    repack = kernels.function("ferrum_vllm_gptq_marlin_repack")
    assert repack(None, None, None, 16, 64, 4, 0, 0, None) is None
    assert (ferrum_kernels.BUNDLE / "ferrum.pc").is_file()


def pack():
    scales = numpy.ones((2, 128), "float16")
    weight = packing.gptq(numpy.zeros((32, 128), "int32"), scales, bits=4, dtype="float16")
    assert (weight.format, weight.group_size, weight.k, weight.n) == ("u4b8", 128, 256, 128)
    assert (weight.values.shape, weight.zeros, weight.dtype) == ((16, 256), None, "float16")
    assert packing.stack([weight, weight]).to(numpy.asarray).scales.shape == (2, 2, 128)
    assert packing.padded_shape(96, 100, 32) == (128, 128)
    assert isinstance(packing.route(numpy.array([[0, 1]]), 2, block_size=16), packing.Routing)


def plan():
    chosen = {"units": ["vllm_marlin"], "variants": ["*_g32", "default"], "arch": "8.0 9.0+PTX"}
    planned = kbuild.plan(RECIPE, **chosen)
    [unit] = planned.units
    assert (planned.name, planned.kernel_count, len(planned.fingerprint)) == ("ferrum", 2, 16)
    assert set(unit.variants) == {"f16_u4b8_g128", "f16_u4b8_g32"}
    summary = planned.summary(0)
    assert (summary.unit, summary.entry) == ("vllm_marlin", "fill")
    assert planned.summaries_of(summary.work_item) == (summary,)
    raised(kbuild.InvalidArtifact, planned.summary, -1)
    raised(errors.InvalidTarget, kbuild.plan, RECIPE, arch="8")
    assert {unit.name for unit in kbuild.plan().units} >= set(UNITS)


def inspect():
    library = BUNDLE / "libvllm_marlin.so"
    [report] = kbuild.inspect(library, gpus=["H100"], driver="580", kernels=True).libraries
    assert (report.soname, report.machine, report.toolkit) == (library.name, "x86_64", "13.0")
    assert (report.runs, report.verdicts[0].needs_cuda, report.torch) == ("jit", "13.0", None)
    assert [kernel.name for kernel in report.kernels] == ["linear::fill(int*)"]
    assert len(kbuild.inspect(WHEEL, gpus="T4").errors) == 2


def admit():
    report = kbuild.admit(MODEL, bundle=BUNDLE, trust=[KEY], gpu="A100", tp=2, kv_dtype="f16")
    assert (report.family, report.dtype, report.tp, report.qkv) == ("llama", "f16", 2, "separate")
    needs = {"vllm_marlin": ("f16_u4b8_g128",), "vllm_paged_attention_v2": ("f16_kvf16_h128",)}
    assert report.needs == needs
    assert {each.lowering for each in report.operations} >= {"direct", "transform"}
    assert {unit.name for unit in kbuild.plan(models=[kbuild.admit(MODEL)]).units} == set(needs)
    raised(
        kbuild.MissingCapability, kbuild.admit, MODEL, bundle=BUNDLE, trust=[KEY], kv_dtype="fp8"
    )


def read_through_commands():
    pins = ("--recipe", "ferrum", "--expect", "ferrum==0.1.0", "--inputs", INPUTS)
    fleet = ("--gpu", "A100", "--gpu", "9.0", "--driver", "580")
    workload = ("--tp", 2, "--kv-dtype", "f16", "--only", "attention,linear")
    verified = command("verify", WHEEL, "--trust", KEY, *pins, *fleet, "--model", MODEL, *workload)
    has(verified, "name version wheel signer inputs_digest units gpus driver models")
    has(verified["units"][0], "name operator sha256 exports variants images")
    assert verified["signer"] == {"key_id": KEY_ID, "development": False}
    assert list(verified["gpus"].values()) == ["yes", "jit"]
    strict = ("--unit", "vllm_marlin", "--gpu", "H100", "--no-jit")
    [error] = command("verify", BUNDLE, "--trust", KEY, *strict, status=1)["errors"]
    has(error, "kind message unit target reason remedy")
    assert command("verify", "nowhere", status=2)["errors"][0]["kind"] == "UnreadableInput"

    inspected = command("inspect", BUNDLE / "libvllm_marlin.so", *fleet, "--kernels")
    has(inspected, "gpus driver libraries skipped")
    [library] = inspected["libraries"]
    has(library, "path soname machine toolkit exports needed floors torch images containers")
    has(library, "relocatable_images opaque_images verdicts matrix kernels runs reason remedy")
    has(library["verdicts"][0], "gpu runs reason remedy needs_cuda missing_kernels")
    has(library["kernels"][0]["images"][0], "kind arch registers stack shared parameters")

    admitted = command("admit", MODEL, "--bundle", BUNDLE, "--trust", KEY, *workload)
    has(admitted, "model family dtype kv_dtype tp gpu parts qkv operations notes")
    has(admitted["operations"][0], "kind name layers storage shape lowering unit variant exports")

    planned = command("plan", "--recipe", RECIPE, "--arch", "9.0", "--variant", "*", "--kernels")
    has(planned, "name version fingerprint kernel_count units left_out summaries")
    has(planned["units"][0], "name archs ptx uncovered variants kernel_count")
    has(planned["summaries"][0], "unit entry variant work_item")
    has(command("cache"), "path entries bytes limit freed")


def write_through_commands():
    made = command("keygen", "--out", "next.pem")
    signer = {"key_id": made["key_id"], "development": False}
    keys = ("--trust", KEY, "--key", "next.pem")
    copies = [shutil.copytree(BUNDLE, "resigned"), shutil.copy(WHEEL, ".")]
    for copy in copies:
        assert command("sign", copy, *keys)["signers"] == [signer]
    command("merge", BUNDLE, *keys, "--out", "merged")
    metadata = ("--name", "next-kernels", "--version", "2", "--requires", "numpy")
    packed = command("wheel", BUNDLE, *keys, *metadata, "--out", "dist")
    assert (packed["package"], packed["signer"]) == ("next_kernels", signer)
    for path in (*copies, "merged", packed["wheel"]):
        assert len(kbuild.verify(path, trust=made["public_key"], inputs=INPUTS)) == 4


use_the_names()
verify()
load()
load_the_wheel()
pack()
plan()
inspect()
admit()
read_through_commands()
write_through_commands()
