"""One bundle for most of these tests: C and C++ for the CPU, and C in place of a launcher."""

MIXED = [f"{kind}{index}" for index in range(11) for kind in "fid"]  # more than fit in registers
KINDS = {"f": ("f32", "float"), "i": ("i32", "int32_t"), "d": ("f64", "double")}

RECIPE = f'''\
[bundle]
name = "demo-calls"
version = "1.0"

[units.host]
operator = "demo.host"
sources = ["plain.c", "typed.cpp"]
device = "cpu"

[units.host.calls]
axpy = "n: i32, a: f32, x: f32[n], y: inout f32[n] -> status where n <= 1000"
row_sums = """T: f32|f64, sums: out T[*rows], x: T[*rows, d], ldx: i64 := stride(x, 0),
              bias: T[1]?, scale: f64 = 1.0, rows: i32, d: i32 -> status"""
split = "x: i32[n], low: out i32[n / 2], high: out i32[cdiv(n, 2)]?, n: i32"
widths = "a: i32, b: i64, c: u32, d: u64, e: bool, got: out u64[5]"
mixed = "{", ".join(f"{name}: {KINDS[name[0]][0]}" for name in MIXED)}, got: out f64[33]"
words = """in: f32[int], lambda: f32 = 2, out: out f32[int], int: i32, checked: bool = true,
           p0: i32 = -1, self: i32 = 0, where: i32 = 0, stride: i32 = 0"""
fail = "how: i32 -> status"
complain = "really: bool"
meet = "flags: inout i32[1], other: u64 -> status"
record = "a: i64, b: i64, c: i64, d: i64, e: i64, f: i64"
recorded = "got: out i64[6]"

[units.gpu]
operator = "demo.gpu"
sources = ["gpu.c"]

[units.gpu.calls]
launch = "x: f16[n], y: out e4m3|u8[n] align 4, z: f16[n]?, device, stream -> status"
launched = "which: i32 -> status"
'''

PLAIN = f"""\
#define _GNU_SOURCE
#include <kbuild/error.h>
#include <sched.h>
#include <string.h>
#include <time.h>

int axpy(int n, float a, const float* x, float* y) {{
  for (int i = 0; i < n; ++i) y[i] += a * x[i];
  return sched_getcpu() < 0;
}}
void split(const int* x, int* low, int* high, int n) {{
  for (int i = 0; i < n; ++i) {{
    if (i < n / 2) low[i] = x[i];
    else if (high) high[i - n / 2] = x[i];
  }}
}}
void widths(int32_t a, int64_t b, uint32_t c, uint64_t d, bool e, uint64_t* got) {{
  memcpy(got, (uint64_t[]){{a, b, c, d, e}}, 40);
}}
void mixed({", ".join(f"{KINDS[name[0]][1]} {name}" for name in MIXED)}, double* got) {{
  memcpy(got, (double[]){{{", ".join(MIXED)}}}, 33 * 8);
}}
void words(const float* x, float a, float* y, int n, bool on, int p, int s, int w, int t) {{
  for (int i = 0; i < n; ++i) y[i] = on * a * x[i] + p + s + w + t;
}}
void complain(bool really) {{
  if (really) kbuild_report_error("complain: as you wish \\xff");
}}
/* Succeeds only if another thread runs meanwhile. */
int meet(int* mine, uint64_t other) {{
  __atomic_store_n(mine, 1, __ATOMIC_SEQ_CST);
  for (time_t end = time(0) + 60; time(0) < end; sched_yield()) {{
    if (__atomic_load_n((int*)other, __ATOMIC_SEQ_CST)) return 0;
  }}
  return 1;
}}
static int64_t last[6];
void record(int64_t a, int64_t b, int64_t c, int64_t d, int64_t e, int64_t f) {{
  memcpy(last, (int64_t[]){{a, b, c, d, e, f}}, sizeof last);
}}
void recorded(int64_t* got) {{ memcpy(got, last, sizeof last); }}
"""

TYPED = """\
#include <kbuild/error.h>
#include <stdexcept>
#include <string>

template <class T>
int sum(void* sums, const void* x, int64_t ldx, const void* bias, double scale, int rows, int d) {
  for (int r = 0; r < rows; ++r) {
    T& total = static_cast<T*>(sums)[r] = bias ? *static_cast<const T*>(bias) : 0;
    for (int i = 0; i < d; ++i) total += scale * static_cast<const T*>(x)[r * ldx + i];
  }
  return 0;
}
// The header gives these C linkage.
int row_sums(int type, void* sums, const void* x, int64_t ldx, const void* bias, double scale,
             int rows, int d) {
  return (type ? sum<double> : sum<float>)(sums, x, ldx, bias, scale, rows, d);
}
int fail(int how) {
  if (how == 1) throw std::invalid_argument("tile too wide");
  if (how == 2) throw 2;
  if (how >= 100) kbuild_set_error(("no head size " + std::to_string(how)).c_str());
  return how;
}
"""

GPU = """\
#include <gpu_calls.h>

static int seen[2];
int launch(const void* x, void* y, const void* z, int device, cudaStream_t stream) {
  seen[0] = device, seen[1] = (intptr_t)stream;
  return 0;
}
int launched(int which) { return 1000 + seen[which]; }
"""

FILES = {"kbuild.toml": RECIPE, "plain.c": PLAIN, "typed.cpp": TYPED, "gpu.c": GPU}
