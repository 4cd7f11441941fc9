"""The tensors beside a weight: missing, mistyped, misshapen and surplus ones."""

import json

import pytest

import kbuild
from kbuild.errors import InvalidArtifact
from tests.support.checkpoints import (
    awq,
    compressed,
    fp8,
    gpt_oss,
    gptq,
    gptq_tensors,
    llama,
    modelopt,
    operation,
    qwen_moe,
    write_header,
)

DOWN = "model.layers.0.mlp.down_proj"
K, N = 14336, 4096
G = K // 128
FP4 = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}
INTEGERS = {"scales": ("F16", [G, N]), "qzeros": ("I32", [G, N // 8])}
NVFP4_SCALES = {"weight_scale": ("F8_E4M3", [N, K // 16])}
# Each with all that it needs, and nothing else.
LAYERS = {
    "gptq": (
        gptq(sym=False, desc_act=True),
        {"qweight": ("I32", [K // 8, N]), **INTEGERS, "g_idx": ("I32", [K])},
    ),
    "awq": (awq(zero_point=False), {"qweight": ("I32", [K, N // 8]), **INTEGERS}),
    "marlin": (gptq(format="marlin"), {"B": ("I32", [K // 16, 2 * N]), "s": ("F16", [G, N])}),
    "compressed": (
        compressed(weights={"symmetric": False, "actorder": "group"}),
        {
            "weight_packed": ("I32", [N, K // 8]),
            "weight_scale": ("BF16", [N, G]),
            "weight_zero_point": ("I32", [N // 8, G]),
            "weight_g_idx": ("I32", [K]),
        },
    ),
    "fp8": (
        fp8(weight_block_size=[128, 128]),
        {"weight": ("F8_E4M3", [N, K]), "weight_scale_inv": ("F32", [N // 128, G])},
    ),
    "modelopt": (
        modelopt("NVFP4"),
        {"weight": ("U8", [N, K // 2]), **NVFP4_SCALES, "weight_scale_2": ("F32", [])},
    ),
    "nvfp4": (
        compressed("nvfp4-pack-quantized", weights=FP4),
        {"weight_packed": ("U8", [N, K // 2]), **NVFP4_SCALES, "weight_global_scale": ("F32", [1])},
    ),
}
EACH_TENSOR = [(kind, leaf) for kind, (_, tensors) in LAYERS.items() for leaf in tensors]


def model(kind, changes=()):
    settings, tensors = LAYERS[kind]
    named = {f"{DOWN}.{leaf}": each for leaf, each in (tensors | dict(changes)).items() if each}
    return llama(settings, num_hidden_layers=1), named


@pytest.mark.parametrize("kind", LAYERS)
def test_a_bias_and_scales_for_activations_may_lie_there(admit, kind):
    idle = {"bias": ("F16", [N]), "input_scale": ("F32", [])}
    assert operation(admit(*model(kind, idle)), "down_proj").unit == "vllm_marlin"


@pytest.mark.parametrize(("kind", "leaf"), EACH_TENSOR)
def test_each_tensor_is_needed(admit, kind, leaf):
    with pytest.raises(InvalidArtifact, match=rf"{DOWN}.*(no `|missing.*){leaf}"):
        admit(*model(kind, {leaf: None}))


@pytest.mark.parametrize(("kind", "leaf"), EACH_TENSOR)
def test_each_tensor_has_its_type(admit, kind, leaf):
    with pytest.raises(InvalidArtifact, match=f"`{leaf}`"):
        admit(*model(kind, {leaf: ("BOOL", LAYERS[kind][1][leaf][1])}))


@pytest.mark.parametrize(("kind", "leaf"), EACH_TENSOR)
def test_each_tensor_has_its_shape(admit, kind, leaf):
    dtype, shape = LAYERS[kind][1][leaf]
    with pytest.raises(InvalidArtifact, match=DOWN):
        admit(*model(kind, {leaf: (dtype, [2 * (shape or [1])[0] + 1, *shape[1:]])}))


@pytest.mark.parametrize("shape", [[N // 64, G], [2]])
def test_fp8_scales_that_divide_the_weight_in_another_way(admit, shape):
    with pytest.raises(InvalidArtifact, match="do not cover"):
        admit(*model("fp8", {"weight_scale_inv": ("F32", shape)}))


@pytest.mark.parametrize("dtype", ["U8", "F8_E8M0"])
def test_fp8_scales_that_are_exponents(refuse, dtype):
    assert "E8M0" in refuse(*model("fp8", {"weight_scale_inv": (dtype, [N // 128, G])})).storage


@pytest.mark.parametrize(
    ("kind", "leaf"),
    [
        ("modelopt", "pre_quant_scale"),
        ("modelopt", "weight_global_scale"),
        ("fp8", "weight_zero_point"),
        ("awq", "g_idx"),
        ("gptq", "lora_A.weight"),
        ("gptq", "lora_A.default.weight"),
    ],
)
def test_a_tensor_of_unknown_use(admit, refuse, kind, leaf):
    checkpoint = model(kind, {leaf: ("F16", [K])})
    refusal = refuse(*checkpoint)
    assert (refusal.geometry, refusal.remedy.split()[-1]) == (DOWN, leaf)
    assert leaf in admit(*checkpoint, ignore_keys=leaf).notes[-2]


def test_floats_with_a_scale_are_plain_only_where_the_settings_say_so(admit, refuse):
    tensors = {f"{DOWN}.weight": ("BF16", [N, K]), f"{DOWN}.weight_scale": ("F32", [N, 1])}
    assert "weight_scale" in refuse(llama(fp8()), tensors).storage
    assert operation(admit(llama(compressed("dense")), tensors), "down_proj").lowering == "engine"


def test_zero_points_of_a_byte_each(admit):
    report = admit(*model("compressed", {"weight_zero_point": ("I8", [N, G])}))
    assert operation(report, "down_proj").variant == "f16_u4_g128"


def test_a_whole_model_lacks_no_projection(admit):
    ends = {f"model.{name}.weight": ("F16", [N]) for name in ("embed_tokens", "norm")}
    with pytest.raises(InvalidArtifact, match=r"q_proj.*missing"):
        admit(llama(gptq()), ends)


def test_a_missing_expert(admit):
    tensors = {}
    for expert in (0, 1, 3):
        tensors |= gptq_tensors(f"model.layers.0.mlp.experts.{expert}.down_proj", 768, 2048)
    with pytest.raises(InvalidArtifact, match=r"experts\.2\.down_proj.*missing"):
        admit(qwen_moe(gptq()), tensors)


@pytest.mark.parametrize(
    ("kept", "shape", "lost"),
    [("blocks", [32, 2880, 90, 16], "scales"), ("scales", [32, 2880, 90], "blocks")],
)
def test_stacked_experts_need_both_tensors(admit, kept, shape, lost):
    tensors = {f"model.layers.0.mlp.experts.down_proj_{kept}": ("U8", shape)}
    with pytest.raises(InvalidArtifact, match=lost):
        admit(gpt_oss(), tensors, only="experts")


def test_a_tensor_is_missing_only_if_no_absent_file_can_hold_it(folder):
    settings, tensors = model("awq", {"qzeros": None})
    path, first, second = folder(settings), *(f"m-0000{n}-of-00002.safetensors" for n in (1, 2))
    write_header(path / first, tensors)
    assert kbuild.admit(path).needs

    def with_index(elsewhere):
        files = dict.fromkeys(tensors, first) | {elsewhere: second}
        (path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
        return kbuild.admit(path)

    assert with_index(f"{DOWN}.qzeros").needs
    with pytest.raises(InvalidArtifact, match="no `qzeros`"):
        with_index("lm_head.weight")
