/* Calls every export with null tensors, and prints "name|status|last error" for each. */
#include <kbuild/marlin.h>
#include <kbuild/vllm_marlin.h>
#include <kbuild/vllm_moe_marlin.h>
#include <kbuild/vllm_paged_attention_v2.h>
#include <pthread.h>
#include <stdio.h>

static const KbuildDescriptor* unit;

static void print(const char* name, int status) {
  const char* error = unit->take_error();
  printf("%s|%d|%s\n", name, status, error ? error : "");
}

#define CALL(name, ...) print(#name, name(__VA_ARGS__))
#define CALL_VOID(name, ...) print(#name, (name(__VA_ARGS__), 0))

#define SHAPE 16, 256, 256
#define ROUTING NULL, NULL, NULL, NULL, 16, 2, 1, 0
#define SCRATCH NULL, NULL, NULL
#define TABLES NULL, NULL, 2, 0.125f, NULL
#define ADDRESSES 2, 0.125f, NULL
#define TAIL NULL, 4, 8, 64, 2048, 8192, 4096, 1024, NULL

static void call_products(void) {
  unit = kbuild_marlin_descriptor();
  CALL(marlin_cuda, NULL, NULL, NULL, NULL, SHAPE, NULL, 128, 0, NULL, -1, -1, -1, 16, -1);
  CALL(marlin_cuda_moe, NULL, NULL, NULL, NULL, SHAPE, NULL, NULL, NULL, NULL, 3, 2048, 64, 32, 128,
       0, NULL, -1, -1, -1, -1);

  unit = kbuild_vllm_marlin_descriptor();
  CALL_VOID(ferrum_marlin_mm, NULL);
  CALL_VOID(ferrum_marlin_mm_f16_u4b8, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, SHAPE,
            256, NULL, false, true, 2, 128, 0, NULL, -1, -1, -1, false, true);
  CALL(ferrum_vllm_gptq_marlin_repack, NULL, NULL, NULL, 256, 256, 4, 0, 0, NULL);
  CALL(ferrum_block_fp8_group128_repack, NULL, NULL, 256, 256, NULL);
  CALL(ferrum_block_fp8_group128_scales, NULL, NULL, 256, 256, NULL);

  unit = kbuild_vllm_moe_marlin_descriptor();
  CALL(ferrum_vllm_marlin_moe_f16, NULL, NULL, NULL, NULL, NULL, NULL, NULL, ROUTING, SHAPE, 128, 0,
       0, NULL, 0, 1);
  CALL(ferrum_vllm_marlin_moe_fp8_f16, NULL, NULL, NULL, NULL, NULL, NULL, NULL, ROUTING, SHAPE,
       128, 0, 0, NULL, 0, 1);
  CALL(ferrum_vllm_marlin_moe_mxfp4_bf16, NULL, NULL, NULL, NULL, NULL, NULL, NULL, ROUTING, SHAPE,
       32, 0, NULL, 0, 1);
  CALL_VOID(ferrum_vllm_marlin_moe_set_profile_config, NULL, NULL, NULL, NULL, 0, NULL);
  CALL_VOID(ferrum_vllm_marlin_moe_clear_profile_config, );
}

static void call_attention(void) {
  unit = kbuild_vllm_paged_attention_v2_descriptor();
  CALL_VOID(ferrum_vllm_paged_attention_v1_f16_h128_b16, NULL, NULL, TABLES, TAIL);
  CALL_VOID(ferrum_vllm_paged_attention_v1_f16_h256_b16, NULL, NULL, TABLES, TAIL);
  CALL_VOID(ferrum_vllm_paged_attention_v2_f16_h128_b16, NULL, SCRATCH, NULL, TABLES, TAIL);
  CALL_VOID(ferrum_vllm_paged_attention_v2_f16_h256_b16, NULL, SCRATCH, NULL, TABLES, TAIL);
  CALL_VOID(ferrum_vnext_vllm_paged_attention_v1_f16_h128_b16_addressed, NULL, NULL, ADDRESSES,
            TAIL);
  CALL_VOID(ferrum_vnext_vllm_paged_attention_v1_f16_h256_b16_addressed, NULL, NULL, ADDRESSES,
            TAIL);
  CALL_VOID(ferrum_vnext_vllm_paged_attention_v2_f16_h128_b16_addressed, NULL, SCRATCH, NULL,
            ADDRESSES, TAIL);
  CALL_VOID(ferrum_vnext_vllm_paged_attention_v2_f16_h256_b16_addressed, NULL, SCRATCH, NULL,
            ADDRESSES, TAIL);
}

static void* look_from_another_thread(void* unused) {
  print("another thread", 0);
  return unused;
}

/* Who sees one failure, and how often. */
static void follow_one_error(void) {
  pthread_t thread;
  const int status = ferrum_block_fp8_group128_repack(NULL, NULL, 1, 1, NULL);
  unit = kbuild_marlin_descriptor();
  print("another unit", 0);
  unit = kbuild_vllm_marlin_descriptor();
  pthread_create(&thread, NULL, look_from_another_thread, NULL);
  pthread_join(thread, NULL);
  print("this thread", status);
  print("this thread again", 0);
}

int main(void) {
  call_products();
  call_attention();
  follow_one_error();
  print(unit->operator_name, (int)unit->abi_version);
  return 0;
}
