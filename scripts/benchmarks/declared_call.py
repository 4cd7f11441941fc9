"""A declared call with three torch tensors, beside the same function through apache-tvm-ffi."""

import subprocess
import timeit
from pathlib import Path

import torch
import tvm_ffi

import kbuild
from benchmarks.harness import Context, Figure

RECIPE = """
[bundle]
name = "bench"
version = "1"

[units.add]
operator = "bench.add"
sources = ["add.c"]
device = "cpu"
calls.add = "x: f32[n], y: f32[n], z: out f32[n], n: i32 -> status"
"""
ADD = """
int add(const float* x, const float* y, float* z, int n) {
  for (int i = 0; i < n; ++i) z[i] = x[i] + y[i];
  return 0;
}
"""
# The least that tvm-ffi can do: it checks nothing.
UNCHECKED = """
#include <tvm/ffi/c_api.h>
static DLTensor* tensor(const TVMFFIAny* any) {
  return any->type_index == kTVMFFITensor ? (DLTensor*)(any->v_obj + 1) : any->v_ptr;
}
int __tvm_ffi_add(void* self, const TVMFFIAny* given, int32_t count, TVMFFIAny* result) {
  DLTensor *x = tensor(given), *y = tensor(given + 1), *z = tensor(given + 2);
  return add(x->data, y->data, z->data, x->shape[0]);
}
"""
ROUNDS, CALLS = 600, 500  # short, so that some round of each runs undisturbed


def measure(context: Context) -> list[Figure]:
    x, y = torch.ones(4), torch.ones(4)
    timers = []
    for add in (_declared(context), _through_tvm_ffi(context.scratch)):
        z = torch.zeros(4)
        if add(x, y, z).tolist() != [2] * 4:
            raise SystemExit("a call did not add")
        timers.append(timeit.Timer("add(x, y, z)", globals={"add": add, "x": x, "y": y, "z": z}))
    rounds = [[timer.timeit(CALLS) / CALLS * 1e9 for timer in timers] for _ in range(ROUNDS)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    method = f"{ours:.0f} ns against {theirs:.0f} ns; best of {ROUNDS} rounds of {CALLS:,} calls"
    return [Figure("declared call / apache-tvm-ffi", ours / theirs, method, at_most=1.2)]


def _declared(context):
    (context.scratch / "add.c").write_text(ADD)
    (recipe := context.scratch / "kbuild.toml").write_text(RECIPE)
    built = kbuild.build(recipe, out=context.scratch / "bundle", key=context.private_key)
    return kbuild.load(built.verified).calls.add


def _through_tvm_ffi(folder):
    source, library = folder / "theirs.c", folder / "theirs.so"
    source.write_text(ADD + UNCHECKED)
    include = f"-I{Path(tvm_ffi.__file__).with_name('include')}"
    subprocess.run(["cc", "-O3", "-shared", "-fPIC", include, source, "-o", library], check=True)
    function = tvm_ffi.load_module(library)["add"]

    def add(x, y, z):
        function(x, y, z)
        return z

    return add
