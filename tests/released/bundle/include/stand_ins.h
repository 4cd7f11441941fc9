#include <kbuild/marlin.h>
#include <kbuild/vllm_marlin.h>
#include <kbuild/vllm_moe_marlin.h>
#include <kbuild/vllm_paged_attention_v2.h>
