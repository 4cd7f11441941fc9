// The two exports of the dense product.
#include <kbuild/vllm_marlin.h>

#include "common/marlin_rules.h"
#include "vllm_marlin/launcher.h"

namespace kbuild::units {
namespace {

constexpr std::uint32_t kKnownFlags = 2 * FERRUM_MARLIN_ZERO_POINTS_ARE_FLOAT - 1;
constexpr int kMaxLda = 1 << 24;
constexpr int kMaxRowsPerLaunch = 8192;  // upstream splits a longer product

bool has(const FerrumMarlinLaunch& product, FerrumMarlinFlag flag) {
  return (product.flags & flag) != 0;
}

void require_types(const FerrumMarlinLaunch& product) {
  const char* activation = type_name("a_type", product.a_type);
  const char* weight = type_name("b_type", product.b_type);
  const char* output = type_name("c_type", product.c_type);
  const char* scale = type_name("scale_type", product.scale_type);
  require(product.c_type == product.a_type || product.a_type == FERRUM_TYPE_S8, "c_type is ",
          output, "; it must be a_type, ", activation);
  const int wanted = product.b_type == FERRUM_TYPE_FE2M1F ? FERRUM_TYPE_FE4M3FN : product.c_type;
  require(product.scale_type == wanted, "scale_type is ", scale, "; it must be ",
          type_name("scale_type", wanted));
  require(has(product, FERRUM_MARLIN_HAS_ZERO_POINTS) == (product.b_type == FERRUM_TYPE_U4),
          "HAS_ZERO_POINTS goes with u4 weights, always and only; b_type is ", weight);
}

int group_for_weight(const FerrumMarlinLaunch& product) {
  const int size = product.group_size, k = product.prob_k;
  switch (product.b_type) {
    case FERRUM_TYPE_FE2M1F:
      return resolve_group(size, k, {16});
    case FERRUM_TYPE_FE4M3FN:
      return resolve_group(size, k, {kOneGroup, 128});
    default:
      return resolve_group(size, k, {kOneGroup, 32, 64, 128});
  }
}

int require_groups(const FerrumMarlinLaunch& product) {
  const bool act_order = has(product, FERRUM_MARLIN_HAS_ACT_ORDER);
  if (act_order && !has(product, FERRUM_MARLIN_IS_K_FULL)) {
    require(product.group_size == kActOrderGroups, "group_size is ", product.group_size,
            "; with act-order and a partial K it must be 0");
    require_range("num_groups", product.num_groups, 1);
    require_int32_product("num_groups * prob_n", {product.num_groups, product.prob_n});
    return kActOrderGroups;
  }
  const int group = group_for_weight(product);
  const int groups = group_count(group, product.prob_k);
  require(product.num_groups == groups, "num_groups is ", product.num_groups,
          "; prob_k and group_size make it ", groups);
  require(!act_order || groups > 1, "act-order with a full K needs more than one group");
  return group;
}

void require_rows(const FerrumMarlinLaunch& product) {
  require_range("lda", product.lda, product.prob_k, kMaxLda);
  require_multiple("lda", product.lda, 8);
  // Act-order first permutes all the rows in one launch.
  const int rows = has(product, FERRUM_MARLIN_HAS_ACT_ORDER)
                       ? product.prob_m
                       : std::min(product.prob_m, kMaxRowsPerLaunch);
  require_int32_product("prob_m * lda", {rows, product.lda / 8});
}

// Upstream launches whole slabs of 64 rows, then the rest. It would find that the rest has no
// kernel with this tile only after it had written part of the result.
void require_kernels_for_forced_tile(int m, int thread_n) {
  const int rest = m % 64;
  if (thread_n == 128 && m > 16) {
    fail({Fault::kNoKernel}, "the tile 128x128 has kernels for up to 16 rows; prob_m is ", m);
  }
  if (thread_n == 256 && rest >= 1 && rest <= 16) {
    fail({Fault::kNoKernel}, "the tile 64x256 has no kernel for the last ", rest,
         " rows of prob_m ", m, "; pass -1 to choose automatically");
  }
}

void require_pointers(const FerrumMarlinLaunch& product) {
  require_pointer("a", product.a);
  require_pointer("b", product.b);
  require_pointer("c", product.c);
  require_pointer("b_scales", product.b_scales);
  require_pointer("workspace", product.workspace);
  if (has(product, FERRUM_MARLIN_USE_FP32_REDUCE)) require_pointer("c_tmp", product.c_tmp);
  if (has(product, FERRUM_MARLIN_HAS_BIAS)) require_pointer("b_bias", product.b_bias);
  if (has(product, FERRUM_MARLIN_HAS_ACT_ORDER)) {
    require_pointer("group_index", product.group_index);
    require_pointer("permutation", product.permutation);
    require_pointer("a_tmp", product.a_tmp);
  }
  require_pointer_iff(product.b_type == FERRUM_TYPE_U4, "zero_points", product.zero_points,
                      "u4 weights");
  require_pointer_iff(product.a_type == FERRUM_TYPE_S8, "a_scales", product.a_scales,
                      "s8 activations");
  require_pointer_iff(product.b_type == FERRUM_TYPE_FE2M1F, "global_scale", product.global_scale,
                      "nvfp4 weights");
}

std::string variant_name(const FerrumMarlinLaunch& product) {
  return marlin_variant_name(type_name("a_type", product.a_type),
                             type_name("b_type", product.b_type), product.group_size) +
         (has(product, FERRUM_MARLIN_ZERO_POINTS_ARE_FLOAT) ? "_float_zero_points" : "");
}

void multiply(FerrumMarlinLaunch product) {
  require_types(product);
  if (product.prob_m == 0) return;
  require_marlin_shape(product.prob_m, product.prob_n, product.prob_k);
  require_rows(product);
  product.group_size = require_groups(product);
  if (require_tile(product.thread_k_init, product.thread_n_init, product.prob_n, product.prob_k)) {
    require_kernels_for_forced_tile(product.prob_m, product.thread_n_init);
  }
  require_sms(product.sms);
  require_pointers(product);
  const auto& kernels = require_variant<MarlinKernels>(variant_name(product));

  const DeviceGuard guard(product.device);
  product.sms = resolve_sms(product.sms, product.device);
  launch_linear(product, kernels);
}

}  // namespace
}  // namespace kbuild::units

using namespace kbuild::units;

void ferrum_marlin_mm(const FerrumMarlinLaunch* launch) {
  run_void_export(__func__, [&] {
    require_launch_struct(launch, FERRUM_MARLIN_ABI_VERSION, kKnownFlags);
    multiply(*launch);
  });
}

void ferrum_marlin_mm_f16_u4b8(const void* A, const void* B, void* C, void* C_tmp, void* a_s,
                               void* b_s, void* g_idx, void* perm, void* a_tmp, int prob_m,
                               int prob_n, int prob_k, int lda, void* workspace, bool has_act_order,
                               bool is_k_full, int num_groups, int group_size, int dev,
                               cudaStream_t stream, int thread_k_init, int thread_n_init, int sms,
                               bool use_atomic_add, bool use_fp32_reduce) {
  FerrumMarlinLaunch product{};
  product.a = A;
  product.b = B;
  product.c = C;
  product.c_tmp = C_tmp;
  product.a_scales = a_s;
  product.b_scales = b_s;
  product.group_index = g_idx;
  product.permutation = perm;
  product.a_tmp = a_tmp;
  product.workspace = workspace;
  product.stream = stream;
  product.prob_m = prob_m;
  product.prob_n = prob_n;
  product.prob_k = prob_k;
  product.lda = lda;
  product.a_type = product.c_type = product.scale_type = FERRUM_TYPE_F16;
  product.b_type = FERRUM_TYPE_U4B8;
  product.num_groups = num_groups;
  product.group_size = group_size;
  product.device = dev;
  product.thread_k_init = thread_k_init;
  product.thread_n_init = thread_n_init;
  product.sms = sms;
  product.flags = (has_act_order ? FERRUM_MARLIN_HAS_ACT_ORDER : 0) |
                  (is_k_full ? FERRUM_MARLIN_IS_K_FULL : 0) |
                  (use_atomic_add ? FERRUM_MARLIN_USE_ATOMIC_ADD : 0) |
                  (use_fp32_reduce ? FERRUM_MARLIN_USE_FP32_REDUCE : 0);
  run_void_export(__func__, [&] { multiply(product); });
}
