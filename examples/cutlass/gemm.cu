// y = x w^T on tensor cores, by CUTLASS's pipelined GEMM.
#include <cutlass/gemm/device/gemm.h>
#include <kbuild/error.h>

using Half = cutlass::half_t;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
using Gemm = cutlass::gemm::device::Gemm<Half, Rows, Half, Columns, Half, Rows, float,
                                         cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
                                         cutlass::gemm::GemmShape<64, 64, 32>,
                                         cutlass::gemm::GemmShape<32, 32, 32>>;

extern "C" int linear(void* y, const void* x, const void* w, int m, int n, int k,
                      cudaStream_t stream) {
  if (m == 0 || n == 0) return 0;
  auto* out = static_cast<Half*>(y);
  const Gemm::Arguments arguments({m, n, k}, {static_cast<const Half*>(x), k},
                                  {static_cast<const Half*>(w), k}, {out, n}, {out, n}, {1, 0});
  const cutlass::Status status = Gemm()(arguments, nullptr, stream);
  if (status == cutlass::Status::kSuccess) return 0;
  kbuild_set_error(cutlassGetStatusString(status));
  return 1;
}
