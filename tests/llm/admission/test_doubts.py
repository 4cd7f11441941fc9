"""Keys and values that admission does not understand, and those that it knows to be harmless."""

import json

import pytest

import kbuild
from kbuild.errors import MissingCapability
from tests.llm.admission.offers import bundle_of
from tests.support.checkpoints import (
    auto_round,
    awq,
    compressed,
    fp8,
    gptq,
    llama,
    modelopt,
)

METHODS = [
    gptq(),
    awq(),
    auto_round(),
    fp8(),
    compressed(),
    modelopt("FP8"),
    {"quant_method": "mxfp4"},
]


def rotated(*locations):
    applications = [{"targets": ["Linear"], "location": each} for each in locations]
    return {
        "transform_config": {"config_groups": {"r": {"type": "hadamard", "apply": applications}}}
    }


def in_a_group(**keys):
    return {"config_groups": {"g": {"targets": ["Linear"], "weights": {"num_bits": 4}} | keys}}


DOUBTFUL = [
    *((llama(each | {"lanes": False}), "lanes") for each in METHODS),
    (llama(gptq(rotation="hadamard")), "rotation"),
    (llama(gptq(adapter={"name": "lora", "rank": 32})), "adapter"),
    (llama(gptq(method="qqq")), "method"),
    (llama(gptq(act_bits=8)), "act_bits"),
    (llama(gptq(activation={"mode": "w4a8"})), "activation.mode"),
    (llama(gptq(dynamic={"x": {"bits": 8, "rotation": "random"}})), "dynamic.x.rotation"),
    (llama(awq(backend="llm-awq")), "backend"),
    (llama(auto_round(extra_config={"x": {"super_bits": 6}})), "extra_config.x.super_bits"),
    (llama(fp8(weight_scale_semantics="inverse")), "weight_scale_semantics"),
    (llama(fp8(scale_fmt="log2")), "scale_fmt"),
    (llama(fp8(expert_dtype="fp4")), "expert_dtype"),
    (llama(compressed(weights={"lanes": 2})), "config_groups.group_0.weights.lanes"),
    (llama(compressed(weights={"actorder": "block"})), "config_groups.group_0.weights.actorder"),
    (llama(compressed(weights={"strategy": "tile"})), "config_groups.group_0.weights.strategy"),
    (llama(compressed(weights={"dynamic": True})), "config_groups.group_0.weights.dynamic"),
    (llama(compressed(**in_a_group(targets=["MoeExperts"]))), "config_groups.g.targets"),
    (llama(compressed(kv_cache_scheme={"lanes": 2})), "kv_cache_scheme.lanes"),
    (llama(compressed(sparsity_config={"format": "dense", "lanes": 2})), "sparsity_config.lanes"),
    (
        llama(compressed("dense", **rotated("weight_input", "k_cache"))),
        "transform_config.config_groups.r.apply.1.location",
    ),
    (llama(modelopt("NVFP4", pre_quant_scale=True)), "pre_quant_scale"),
    (llama(modelopt("FP8", **in_a_group())), "config_groups.g.weights"),
    (
        llama(per_layer_config={"1": {"num_key_value_heads": 4}}),
        "per_layer_config.1.num_key_value_heads",
    ),
    (llama(per_layer_config={"0": {"skip": ["mlp"]}}), "per_layer_config.0.skip"),
    ({"text_config": llama(quantization_bit=4)}, "quantization_bit"),
    (llama(num_attention_heads_per_layer=[32, 64]), "num_attention_heads_per_layer"),
    (llama(gptq(), compression_config={"lanes": 2}), "lanes"),
]


@pytest.mark.parametrize(("settings", "path"), DOUBTFUL, ids=[path for _, path in DOUBTFUL])
def test_a_key_is_refused_by_name_until_it_is_ignored(admit, refuse, settings, path):
    outermost, name = path.split(".")[0], path.split(".")[-1]
    refusal = refuse(settings, ignore_keys=[name[:-1], name[1:]])
    assert refusal.storage.startswith(f"{path}=")
    assert refusal.remedy.endswith(f"--ignore-key {name}")
    for key in (name, outermost, path):
        notes = admit(settings, ignore_keys=key).notes
        assert any(note.startswith(f"{path}=") for note in notes)


@pytest.mark.parametrize(
    ("settings", "records"),
    [
        *((each, {"lanes": None, "others": {}, "more": []}) for each in METHODS),
        (gptq(), {"meta": {"anything": 1}, "method": "gptq", "format": "gptq", "backend": "auto"}),
        (gptq(), {"provider": "auto-round", "iters": 1000, "scale_dtype": "torch.float16"}),
        (gptq(), {"disable_exllama": True, "tokenizer": "x", "act_group_aware": True}),
        (awq(), {"format": "gemm", "desc_act": False, "sym": True, "backend": "auto"}),
        (auto_round(), {"autoround_version": "0.9", "act_bits": 16, "nsamples": 512}),
        (fp8(), {"scale_fmt": "ue8m0", "dequantize": False, "kv_cache_scheme": "static"}),
        (compressed(), {"quantization_status": "frozen", "sparsity_config": {"format": "dense"}}),
        (compressed(), rotated("weight_input", "weight_output")),
        (modelopt("NVFP4"), in_a_group(weights={"type": "float", "num_bits": 4, "group_size": 16})),
    ],
)
def test_harmless_keys_change_nothing(admit, settings, records):
    plain, recorded = admit(llama(settings)), admit(llama(settings | records))
    assert (recorded.operations, recorded.notes) == (plain.operations, plain.notes)


def test_harmless_fields_of_the_config(admit):
    overrides = {"1": {"hidden_size": 4096, "rms_norm_eps": 1e-6, "skip": []}}
    settings = llama(per_layer_config=overrides, _pre_quantization_dtype="float16")
    assert admit(settings).operations == admit(llama()).operations


@pytest.mark.parametrize(
    ("settings", "key"),
    [(gptq(bits=3), "bits"), (awq(version="gemv"), "version"), (modelopt("MXFP8"), "quant_algo")],
)
def test_ignoring_a_key_never_changes_the_format(refuse, settings, key):
    assert refuse(llama(settings), ignore_keys=key).remedy.startswith("cannot be built")


@pytest.mark.parametrize(
    ("settings", "name", "content"),
    [
        (gptq(rotation=None), "quantize_config.json", {"rotation": "random"}),
        (auto_round(), "quantization_config.json", {"rotation": "random"}),
        (None, "hf_quant_config.json", {"quantization": {"quant_algo": "FP8", "rotation": 1}}),
        (None, "hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}, "rotation": 1}),
    ],
)
def test_a_key_in_a_side_file_is_named_with_its_file(folder, settings, name, content):
    model = folder(llama(settings))
    (model / "quant_config.json").write_text(json.dumps(settings or modelopt("FP8")))
    (model / name).write_text(json.dumps(content))
    with pytest.raises(MissingCapability, match="--ignore-key rotation") as refused:
        kbuild.admit(model)
    assert refused.value.geometry == str(model / name)
    assert kbuild.admit(model, ignore_keys=["rotation"]).needs


def test_an_unknown_method_is_not_excused_by_plain_weights(admit, refuse):
    skipped = {"modules_to_not_convert": ["layers"]}
    assert "quant_method='ternary'" in str(refuse(llama({"quant_method": "ternary"} | skipped)))
    assert admit(llama({"quant_method": "bitsandbytes"} | skipped)).notes == ()


def test_a_rebuild_keeps_ignoring_the_key(refuse):
    refusal = refuse(llama(gptq(lanes=2)), offered=bundle_of({}), ignore_keys="lanes")
    assert refusal.remedy.endswith("--ignore-key lanes`")
