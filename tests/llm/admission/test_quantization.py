"""Each quantiser's settings, and the variant that they lead to."""

import pytest

from kbuild.errors import UnreadableInput
from tests.support.checkpoints import (
    auto_round,
    awq,
    compressed,
    fp8,
    gptq,
    llama,
    modelopt,
    operation,
    qwen_moe,
)

O_PROJ = "model.layers.1.self_attn.o_proj"
NVFP4 = "nvfp4-pack-quantized"
FP8_WEIGHTS = {"type": "float", "num_bits": 8, "group_size": None}
FP4_WEIGHTS = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}


def variants(report):
    return {(each.name, each.layers): each.variant for each in report.operations}


def unquantised(report):
    return {each.name for each in report.operations if each.lowering == "engine"}


@pytest.mark.parametrize(
    ("settings", "variant"),
    [
        (gptq(32), "f16_u4b8_g32"),
        (gptq(-1, desc_act=True), "f16_u4b8_g-1"),
        (gptq(bits=8), "f16_u8b128_g128"),
        (gptq(sym=False), "f16_u4_g128"),
        (gptq(checkpoint_format="gptq_v2"), "f16_u4b8_g128"),
        (gptq(desc_act=True), "f16_u4b8_act_order"),
        (gptq(desc_act=True, static_groups=True), "f16_u4b8_g128"),
        (gptq(quant_method="GPTQ", bits="4", dynamic=None), "f16_u4b8_g128"),
        (awq(64, version="GEMM", modules_to_not_convert=None), "f16_u4_g64"),
        (awq(zero_point=False), "f16_u4_g128"),
        (auto_round(), "f16_u4b8_g128"),
        (auto_round("auto_round", sym=False), "f16_u4_g128"),
        (auto_round("auto_round:auto_awq"), "f16_u4_g128"),
        (auto_round(block_name_to_quantize="visual.blocks"), None),
        (modelopt("W4A16_NVFP4", group_size=16), "f16_nvfp4_g16"),
        ({"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, "f16_fp8_g-1"),
        (
            compressed(
                "float-quantized",
                weights=FP8_WEIGHTS | {"strategy": "block", "block_structure": "128x128"},
            ),
            "f16_fp8_g128",
        ),
        (fp8(), "f16_fp8_g-1"),
        (fp8(quant_method="fbgemm_fp8"), "f16_fp8_g-1"),
        (fp8(weight_block_size=[128, 128], fmt="e4m3"), "f16_fp8_g128"),
        (compressed(), "f16_u4b8_g128"),
        (compressed(weights={"symmetric": False}), "f16_u4_g128"),
        (compressed(weights={"actorder": "group"}), "f16_u4b8_act_order"),
        (compressed(weights={"actorder": "weight"}), "f16_u4b8_g128"),
        (compressed(weights={"num_bits": 8, "strategy": "channel"}), "f16_u8b128_g-1"),
        (
            compressed("float-quantized", FP8_WEIGHTS, FP8_WEIGHTS | {"strategy": "tensor"}),
            "f16_fp8_g-1",
        ),
        (
            compressed(
                "float-quantized",
                weights=FP8_WEIGHTS | {"strategy": "block", "block_structure": [128, 128]},
            ),
            "f16_fp8_g128",
        ),
        (compressed("nvfp4-pack-quantized", weights=FP4_WEIGHTS), "f16_nvfp4_g16"),
        (compressed("dense"), None),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, "f16_nvfp4_g16"),
    ],
)
def test_served(admit, settings, variant):
    report = admit(llama(settings), tp=2)
    assert operation(report, "down_proj").variant == variant
    assert operation(report, "lm_head").lowering == "engine"


UNKNOWN_FORMATS = (
    "gptq and gptq_v2",
    "gemm and gemv",
    "auto_round:fp8",
    "codebook",
    "no quant_algo",
    "no config_groups",
    "other-pack-quantized",
    "names no quant_method",
    "quant_method zigzag",
)


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (gptq(bits=3), "u3b4"),
        (gptq(256), "group size 256"),
        (gptq(bits=8, sym=False), "u8 weights"),
        (gptq(checkpoint_format="bitblas"), "bitblas"),
        (gptq(pack_dtype="int16"), "int16"),
        (awq(version="gemv"), "gemv"),
        (gptq(checkpoint_format="gptq", format="gptq_v2"), "gptq and gptq_v2"),
        (gptq(data_type="mx_fp"), "data_type mx_fp"),
        (awq(format="gemv"), "gemm and gemv"),
        (awq(dynamic={".*o_proj": {"bits": 8}}), "u8 weights"),
        (auto_round("auto_round:fp8", group_size=[128, 128]), "auto_round:fp8"),
        (auto_round(extra_config={"model.layers.1.mlp.up_proj": {"bits": 2}}), "u2b2"),
        (auto_round(extra_config={r"layers\.1\..*up_proj": {"bits": 2}}), "u2b2"),
        (modelopt("NVFP4_AWQ"), "NVFP4_AWQ"),
        (modelopt("NVFP4", group_size=32), "group_size 32"),
        (modelopt("MIXED_PRECISION"), "no quantized_layers"),
        (modelopt(None), "no quant_algo"),
        (compressed(config_groups={}), "no config_groups"),
        (modelopt("FP8", quantized_layers={"o_proj": {"quant_algo": "W4A8_AWQ"}}), "W4A8_AWQ"),
        ({"quant_method": "modelopt", "quantization": {"quant_algo": "MXFP8"}}, "MXFP8"),
        (compressed("lut-b", weights={"type": "codebook"}), "codebook"),
        (compressed("other-pack-quantized", weights=FP4_WEIGHTS), "other-pack-quantized"),
        (compressed(NVFP4, weights=FP4_WEIGHTS | {"symmetric": False}), "asymmetric float4"),
        (compressed(NVFP4, weights=FP4_WEIGHTS | {"scale_dtype": "torch.uint8"}), "uint8"),
        (compressed(weights={"scale_dtype": "torch.float8_e4m3fn"}), "scale_dtype"),
        (compressed(weights={"strategy": "tensor_group"}), "tensor_group"),
        (compressed(kv_cache_scheme={"strategy": "attn_head"}), "fp8 per attn_head"),
        (fp8(fmt="e5m2"), "e5m2"),
        (fp8(weight_block_size=[64, 64]), "64x64"),
        (compressed("int-quantized", {"type": "int"}, {"num_bits": 8}), "W8A8"),
        (compressed("marlin-24"), "marlin-24"),
        (compressed(sparsity_config={"format": "sparse-24-bitmask"}), "sparse-24-bitmask"),
        (compressed("mxfp4-pack-quantized", weights=FP4_WEIGHTS | {"group_size": 32}), "mxfp4"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes"),
        ({"quant_method": "gguf"}, "gguf"),
        ({"quant_method": "zigzag"}, "quant_method zigzag"),
        ({"group_size": 64, "bits": 4}, "names no quant_method"),
    ],
)
def test_refused_by_name(refuse, settings, name):
    refusal = refuse(llama(settings))
    assert name in str(refusal)
    is_unknown = name in UNKNOWN_FORMATS
    assert refusal.remedy.startswith("use a checkpoint" if is_unknown else "cannot be built")
    assert (refusal.requirement == "this format is unknown") == is_unknown


def test_quantised_activations_are_noted(admit):
    assert "also quantises activations" in admit(llama(fp8())).notes[0]


@pytest.mark.parametrize(
    "settings",
    [
        awq(modules_to_not_convert=["down_proj", "mlp.gate"]),
        fp8(ignored_layers=[f"model.layers.{layer}.mlp.down_proj" for layer in (0, 1)]),
        fp8(modules_to_not_convert=["model.layers.*.mlp.down_proj", "model.layers.*.mlp.gate"]),
        gptq(dynamic={r"-:.*\.down_proj": {}}),
        gptq(modules_in_block_to_quantize=[["self_attn"], ["mlp.gate_proj", "mlp.up_proj"]]),
        auto_round(extra_config={".*down_proj": {"bits": 16, "data_type": "float"}}),
        compressed(ignore=None, ignored_layers=["lm_head", "re:.*down_proj"]),
        compressed(ignore=["lm_head", "re:.*down_proj", "re:.*mlp.gate$"]),
        {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["*.down_proj*"]},
    ],
)
def test_lists_of_modules_to_leave_alone(admit, settings):
    assert unquantised(admit(llama(settings))) == {"mlp.down_proj", "lm_head"}


def test_a_listed_layer_is_not_a_prefix_of_other_numbers(admit):
    report = admit(llama(awq(modules_to_not_convert=["model.layers.1"]), num_hidden_layers=12))
    assert ("mlp.down_proj", (1,)) in variants(report)


def test_the_first_dynamic_override_wins(admit):
    dynamic = {r"+:.*\.1\.mlp\.down": {"bits": 8}, r".*\.1\.mlp": {"group_size": 32}}
    served = variants(admit(llama(gptq(dynamic=dynamic))))
    assert served["mlp.down_proj", (0,)] == "f16_u4b8_g128"
    assert served["mlp.down_proj", (1,)] == "f16_u8b128_g128"
    assert served["mlp.up_proj", (1,)] == "f16_u4b8_g32"


@pytest.mark.parametrize(
    ("settings", "usual", "own"),
    [
        (
            auto_round(extra_config={".*o_proj": {"group_size": 32}, O_PROJ: {"bits": 8}}),
            "f16_u4b8_g32",
            "f16_u8b128_g128",
        ),
        (
            modelopt("MIXED_PRECISION", quantized_layers={O_PROJ: {"quant_algo": "FP8"}}),
            None,
            "f16_fp8_g-1",
        ),
        (
            compressed(
                config_groups={
                    "a": {"targets": ["re:.*o_proj"], "weights": {"num_bits": 4}},
                    "b": {"targets": [O_PROJ], "weights": {"num_bits": 8}},
                }
            ),
            "f16_u4b8_g-1",
            "f16_u8b128_g-1",
        ),
    ],
)
def test_a_layer_that_is_named_has_its_own_format(admit, settings, usual, own):
    served = variants(admit(llama(settings)))
    assert (served["self_attn.o_proj", (0,)], served["self_attn.o_proj", (1,)]) == (usual, own)


def test_auto_rounds_own_packing_is_noted_for_its_zero_points(admit):
    assert "gptq_v2" in admit(llama(auto_round("auto_round", sym=False))).notes[0]
    assert admit(llama(auto_round(sym=False))).notes == ()


def test_a_kv_cache_scheme_may_be_a_name(admit):
    assert admit(llama(modelopt("FP8", kv_cache_scheme="FP8"))).kv_dtype == "fp8"


def test_a_named_target_wins_over_linear(admit):
    settings = compressed()
    eight = {"num_bits": 8, "strategy": "channel"}
    settings["config_groups"]["group_1"] = {"targets": ["re:.*o_proj"], "weights": eight}
    report = admit(llama(settings))
    assert operation(report, "o_proj").variant == "f16_u8b128_g-1"
    assert operation(report, "q_proj").variant == "f16_u4b8_g128"


@pytest.mark.parametrize(
    "settings",
    [gptq(lm_head=True), compressed(ignore=[]), auto_round(extra_config={"lm_head": {"bits": 4}})],
)
def test_a_quantised_head_is_served(admit, settings):
    head = operation(admit(llama(settings, vocab_size=128256), tp=2), "lm_head")
    assert (head.variant, head.shape) == ("f16_u4b8_g128", {"k": 4096, "n": 64128})


def test_sparse_and_dense_layers_of_one_model(admit):
    model = qwen_moe(awq(), num_hidden_layers=6, decoder_sparse_step=2, mlp_only_layers=[3])
    report = admit(model)
    assert operation(report, "experts.down_proj").layers == (1, 5)
    assert operation(report, "mlp.down_proj").layers == (0, 2, 3, 4)
    assert unquantised(report) == {"mlp.gate", "lm_head"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (gptq(desc_act=True), "no kernel for experts computes act-order"),
        (gptq(dynamic={r"-:.*experts\.3\.": {}}), "experts in several formats"),
        (awq(modules_to_not_convert=["up_proj"]), "experts in several formats"),
    ],
)
def test_experts_that_one_launch_cannot_compute(refuse, settings, cause):
    assert cause in str(refuse(qwen_moe(settings)))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (gptq(bits="four"), r"\$.bits"),
        (gptq(bits=0), r"\$.bits"),
        (gptq(dynamic={"(": {}}), "no regular expression"),
        (gptq(dynamic={r"(?:.|.|.)*\d{9}": {}}), "takes more than 1 s to match"),
        (gptq(dynamic={"((a{2000}){2000}){2000}": {}}), "counted repeats"),
        (compressed(ignore="lm_head"), r"\$.ignore"),
        ("gptq", "quantization_config"),
    ],
)
def test_unreadable_settings_name_their_field(admit, settings, cause):
    with pytest.raises(UnreadableInput, match=cause):
        admit(llama(settings))
