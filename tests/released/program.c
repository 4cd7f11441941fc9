/* A C program against the headers of the first release. It calls one export of each unit. */
#include <kbuild/marlin.h>
#include <kbuild/vllm_marlin.h>
#include <kbuild/vllm_moe_marlin.h>
#include <kbuild/vllm_paged_attention_v2.h>
#include <stdio.h>

int main(void) {
  int products = 0, head_size = 0;
  FerrumMarlinLaunch launch = {.abi_version = FERRUM_MARLIN_ABI_VERSION,
                               .struct_size = sizeof launch,
                               .c = &products,
                               .prob_m = 2,
                               .prob_n = 3,
                               .prob_k = 7};
  ferrum_marlin_mm(&launch);
  ferrum_vllm_paged_attention_v1_f16_h256_b16(&head_size, NULL, NULL, NULL, 1, 1.0f, NULL, NULL, 1,
                                              1, 1, 0, 0, 0, 16, NULL);
  ferrum_vllm_marlin_moe_clear_profile_config();
  int status = marlin_cuda(NULL, NULL, NULL, NULL, 0, 0, 0, NULL, -1, 0, NULL, -1, -1, -1, 1, -1);

  const KbuildDescriptor* marlin = kbuild_marlin_descriptor();
  printf("%d %d %d %s: %s\n", products, head_size, status == FERRUM_MARLIN_BAD_SHAPE,
         marlin->operator_name, marlin->take_error());
  return 0;
}
