// The two exports of the original Marlin.
#include <kbuild/marlin.h>

#include "common/marlin_rules.h"
#include "marlin/launcher.h"

namespace kbuild::units {
namespace {

constexpr int kMaxSlabs = 16;       // upstream's own choice; kMaxExtent counts on it
constexpr int kMaxExperts = 65535;  // the height of a grid

int status_of(Cause cause) {
  if (cause.fault == Fault::kBadArgument) return FERRUM_MARLIN_BAD_SHAPE;
  return cause.fault == Fault::kNoKernel ? FERRUM_MARLIN_NO_KERNEL : FERRUM_MARLIN_CUDA_ERROR;
}

Operands operands_of(const void* a, const void* b, void* c, const void* scales, void* workspace,
                     int m, int n, int k, int full_n) {
  return {static_cast<const int4*>(a),
          static_cast<const int4*>(b),
          static_cast<int4*>(c),
          static_cast<const int4*>(scales),
          static_cast<int*>(workspace),
          m,
          n,
          k,
          full_n < 0 ? n : full_n};
}

// The checks that both exports make. Gives the number of column tiles, each of which takes a lock.
int require_product(ClassicProduct& product) {
  const Operands& on = product.operands;
  require_marlin_shape(on.m, on.n, on.k);
  require_range("prob_n_full", on.full_n, on.n,
                std::min<std::int64_t>(kMaxExtent, kMaxWeights / on.k));
  require_multiple("prob_n_full", on.full_n, 64);
  product.group_size = resolve_group(product.group_size, on.k, {kOneGroup, 128}, Fault::kNoKernel);
  const bool forced = require_tile(product.thread_k, product.thread_n, on.n, on.k);
  require_sms(product.sms);
  require_pointer("A", on.a);
  require_pointer("B", on.b);
  require_pointer("C", on.c);
  require_pointer("s", on.scales);
  require_pointer("workspace", on.locks);
  return on.n / (forced ? product.thread_n : automatic_tile_width(on.m, on.n, on.k));
}

// Callers size the workspace for tiles of 128 columns. With tiles of 64 it holds fewer slabs.
int slabs_in_workspace(int n, int column_tiles, int max_par) {
  require_range("max_par", max_par, 1);
  const std::int64_t locks = std::int64_t{std::max(n / 128, 1)} * max_par;
  require(locks >= column_tiles, "max_par is ", max_par, ", so the workspace holds ", locks,
          " locks; prob_n ", n, " needs ", column_tiles);
  return static_cast<int>(std::min<std::int64_t>({locks / column_tiles, max_par, kMaxSlabs}));
}

void require_experts(const ClassicProduct& product, int column_tiles) {
  const Operands& on = product.operands;
  const Experts& experts = product.experts;
  require_one_of("prob_m", on.m, {16, 32, 48, 64});
  require_range("expert_count", product.expert_count, 1, kMaxExperts);
  require_range("b_int4_per_expert", experts.b_stride, on.full_n * (on.k / 32));
  require_range("s_int4_per_expert", experts.scale_stride,
                group_count(product.group_size, on.k) * (on.full_n / 8));
  require_range("locks_i32_per_expert", experts.lock_stride, column_tiles);
  require_pointer("A_row_offsets", experts.row_offsets);
  require_pointer("tokens_per_expert", experts.row_counts);
  if (experts.active_ids) require_pointer("active_expert_ids", experts.active_ids);
}

void multiply(ClassicProduct product) {
  const auto& kernels =
      require_variant<ClassicKernels>(marlin_variant_name("f16", "u4b8", product.group_size));
  const DeviceGuard guard(product.device);
  product.sms = resolve_sms(product.sms, product.device);
  launch_classic(product, kernels);
}

}  // namespace
}  // namespace kbuild::units

using namespace kbuild::units;

int marlin_cuda(const void* A, const void* B, void* C, void* s, int prob_m, int prob_n, int prob_k,
                void* workspace, int groupsize, int dev, cudaStream_t stream, int thread_k,
                int thread_n, int sms, int max_par, int prob_n_full) {
  if (prob_m == 0 || prob_n == 0 || prob_k == 0) return FERRUM_MARLIN_OK;
  return run_export(__func__, status_of, [&] {
    const Operands on = operands_of(A, B, C, s, workspace, prob_m, prob_n, prob_k, prob_n_full);
    ClassicProduct product{on, groupsize, dev, stream, thread_k, thread_n, sms};
    product.slabs = slabs_in_workspace(prob_n, require_product(product), max_par);
    multiply(product);
  });
}

int marlin_cuda_moe(const void* A, const void* B, void* C, void* s, int prob_m, int prob_n,
                    int prob_k, void* workspace, const int* A_row_offsets,
                    const int* tokens_per_expert, const int* active_expert_ids, int expert_count,
                    int b_int4_per_expert, int s_int4_per_expert, int locks_i32_per_expert,
                    int groupsize, int dev, cudaStream_t stream, int thread_k, int thread_n,
                    int sms, int prob_n_full) {
  if (prob_m == 0 || prob_n == 0 || prob_k == 0 || expert_count == 0) return FERRUM_MARLIN_OK;
  return run_export(__func__, status_of, [&] {
    const Operands on = operands_of(A, B, C, s, workspace, prob_m, prob_n, prob_k, prob_n_full);
    ClassicProduct product{on, groupsize, dev, stream, thread_k, thread_n, sms};
    product.experts = {A_row_offsets,     tokens_per_expert, active_expert_ids,
                       b_int4_per_expert, s_int4_per_expert, locks_i32_per_expert};
    product.expert_count = expert_count;
    require_experts(product, require_product(product));
    multiply(product);
  });
}
