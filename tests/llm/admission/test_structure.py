"""A model of any family is judged by its keys and its tensors."""

import pytest

from kbuild.errors import InvalidArtifact
from tests.support.checkpoints import (
    awq,
    compressed,
    gptq,
    gptq_tensors,
    llama,
    newcomer,
    operation,
)

EXPERTS = {"n_routed_experts": 4, "moe_k": 2, "moe_intermediate_size": 768}
ATTENTION = {"q_proj": (4096, 4096), "k_proj": (4096, 1024), "v_proj": (4096, 1024)}
USUAL = {
    **{f"self_attn.{name}": shape for name, shape in ATTENTION.items()},
    "self_attn.o_proj": (4096, 4096),
    "mlp.gate_proj": (4096, 14336),
    "mlp.up_proj": (4096, 14336),
    "mlp.down_proj": (14336, 4096),
}


def tensors(products=USUAL, stack="model.layers", **others):
    found = {
        "model.embed_tokens.weight": ("F16", [1024, 4096]),
        "model.norm.weight": ("F16", [4096]),
    }
    found["lm_head.weight"] = ("F16", [1024, 4096])
    for layer in (f"{stack}.0", f"{stack}.1"):
        found[f"{layer}.input_layernorm.weight"] = ("F16", [4096])
        found |= {f"{layer}.{name}": each for name, each in others.items()}
        for name, shape in products.items():
            found |= gptq_tensors(f"{layer}.{name}", *shape)
    return found


def shapes(report):
    products = (each for each in report.operations if each.unit and each.kind != "attention")
    return {each.name: (each.shape["k"], each.shape["n"]) for each in products}


def is_unknown(refusal, key):
    text = str(refusal)
    return key in text and "unknown" in refusal.requirement and "cannot be built" not in text


def test_a_new_family_with_llamas_structure_needs_what_llama_needs(admit):
    engines = {"qk_layernorm": True, "residual_multiplier": 0.2, "rotary_pct": 0.5, "odd": None}
    report = admit(newcomer(gptq(), **engines))
    assert report.operations == admit(llama(gptq(), vocab_size=1024)).operations
    assert any("Llama's names" in note for note in report.notes)
    assert admit(newcomer(gptq()), tensors()).notes == ()


def test_sizes_are_read_under_other_spellings(admit):
    sizes = {"n_embd": 1024, "n_head": 16, "n_layer": 3, "n_inner": 2048, "multi_query": True}
    usual = {key: newcomer()[key] for key in ("model_type", "architectures", "vocab_size")}
    attention = operation(admit(usual | sizes), "attention")
    assert attention.shape == {"query_heads": 16, "kv_heads": 1, "head_dim": 64}
    assert attention.layers == (0, 1, 2)


@pytest.mark.parametrize(
    ("keys", "width"),
    [
        ({"n_inner": None}, 16384),
        ({"ff_factor": 3.5}, 14336),
        ({"expansion_ratio": 3, "dff": 64}, 64),
    ],
)
def test_a_width_may_follow_from_the_hidden_size(admit, keys, width):
    report = admit(newcomer(intermediate_size=None, **keys))
    assert operation(report, "down_proj").shape == {"k": width, "n": 4096}


def test_a_list_of_layer_types_overrules_the_keys_of_layers_that_it_leaves_out(admit, refuse):
    model = newcomer(
        mamba_d_state=16, local_sliding_window_pattern=3, layer_types=["attention"] * 2
    )
    assert admit(model).operations == admit(newcomer()).operations
    for changes in (
        {"layer_types": ["attention", "mamba"]},
        {"layer_types": ["attention"]},
        {"auto_map": {"AutoModel": "mine.Mine"}},
    ):
        assert "state-space layers" in refuse(model | changes).requirement


def test_keys_of_training_and_sizes_of_zero_stop_nothing(admit):
    keys = {"balance_coeff": 0.1, "num_expert_groups": 1, "mup_denominator": 32, "v_head_dim": 0}
    assert admit(newcomer(**keys)).operations == admit(newcomer()).operations


def test_ernies_idle_keys_stop_nothing(admit):
    keys = {"compression_ratio": 1.0, "ignored_index": -100, "weight_share_add_bias": True}
    assert admit(newcomer(**keys)).operations == admit(newcomer()).operations


@pytest.mark.parametrize(
    ("family", "is_noted"), [("newcomer", True), ("flint", True), ("mistral", False)]
)
def test_a_window_whose_layers_are_assumed_is_noted(admit, family, is_noted):
    notes = admit(newcomer(model_type=family, sliding_window=64)).notes
    assert any("which layers have the window" in note for note in notes) == is_noted


def test_a_key_that_may_change_the_scale_leaves_it_unknown(admit):
    report = admit(newcomer(qk_extra_multiplier=3.0))
    assert report.operations[0].scale is None
    assert any("qk_extra_multiplier" in note for note in report.notes)


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"token_mixer": "fourier"}, "token_mixer"),
        ({"mask_token_id": 5}, "mask_token_id"),
        ({"compression_ratio": 0.5}, "compression_ratio"),
        ({"relative_attention_bias": True}, "relative_attention_bias"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"layer_types": ["full_attention", "retention"]}, "retention"),
        ({"layer_types": ["sliding_attention"] * 2}, "layer_types"),
        ({"attn_config": {"prefix_lm": True}}, "prefix_lm"),
        ({"n_head": 16}, "n_head"),
        ({"architectures": ["NewcomerModel"]}, "architectures"),
        ({"architectures": None}, "architectures"),
        ({"model_type": "llama", "architectures": ["LlamaForCausalLMEagle3"]}, "Eagle3"),
        ({"model_type": "qwen2", "architectures": ["EagleQwen2ForCausalLM"]}, "Eagle"),
        ({"model_type": "llama", "draft_vocab_size": 512}, "draft_vocab_size"),
        ({"hidden_size": None}, "hidden_size"),
        ({"num_key_value_heads": [8, 4]}, "num_key_value_heads"),
        ({"num_experts": 8}, "num_experts_per_tok"),
        ({"num_experts_per_tok": 2}, "num_experts_per_tok"),
    ],
)
def test_what_cannot_be_judged_is_unknown_with_its_key(refuse, changes, key):
    assert is_unknown(refuse(newcomer(**changes)), key)


def test_an_unknown_key_can_be_ignored(admit):
    report = admit(newcomer(token_mixer="fourier"), ignore_keys="token_mixer")
    assert "token_mixer='fourier' is not understood, and is ignored" in report.notes


def test_known_code_reads_no_stray_key_but_a_checkpoints_own_might(admit, refuse):
    assert admit(llama(trained_by="us"))
    assert is_unknown(refuse(llama(attention_stride=4)), "attention_stride")
    own = {"auto_map": {"AutoModel": "mine.Mine"}, "architectures": ["MineForCausalLM"]}
    assert admit(llama(**own))
    assert is_unknown(refuse(llama(trained_by="us", **own)), "trained_by")
    assert is_unknown(refuse(llama(**own | {"architectures": ["MineModel"]})), "architectures")


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"kv_lora_rank": 512}, "latent attention"),
        ({"mamba_d_state": 16}, "state-space layers"),
        ({"attn_type_list": [0, 1]}, "linear attention"),
        ({"layer_types": ["conv", "full_attention"]}, "convolution layers"),
        ({"cross_attention_layers": [1]}, "cross-attention"),
        ({"architectures": ["NewcomerForMaskedLM"]}, "bidirectional"),
        ({"model_type": "llama", "architectures": ["LlamaBiForMNTP"]}, "bidirectional"),
        ({"model_type": "qwen2", "architectures": ["Qwen2BiModel"]}, "bidirectional"),
        ({"causal": False}, "bidirectional"),
        ({"v_head_dim": 64}, "v_head_dim=64"),
        ({"model_type": "diffllama"}, "differential attention"),
        ({"model_type": "brumby"}, "power retention"),
        ({"model_type": "sdar"}, "bidirectional"),
    ],
)
@pytest.mark.parametrize("wrapper", [None, "text_config", "llm_config"])
def test_what_no_kernel_computes_is_refused_by_name(refuse, changes, name, wrapper):
    model = newcomer(**changes)
    refusal = refuse({"model_type": "seer", wrapper: model} if wrapper else model)
    assert name in refusal.requirement
    assert refusal.remedy.startswith("cannot be built")


@pytest.mark.parametrize(
    ("changes", "feature"),
    [
        ({"model_type": "granite_swa"}, "sinks"),
        ({"model_type": "olmo3"}, "window"),
        ({"model_type": "bloom"}, "alibi"),
        ({"model_type": "baichuan", "hidden_size": 5120, "num_attention_heads": 40}, "alibi"),
        ({"model_type": "mpt", "attn_config": {"alibi": True}}, "alibi"),
    ],
)
@pytest.mark.parametrize("wrapper", [None, "text_config", "llm_config"])
def test_a_feature_that_only_the_family_shows(admit, changes, feature, wrapper):
    model = newcomer(**changes)
    report = admit({"model_type": "seer", wrapper: model} if wrapper else model)
    assert feature in report.operations[0].features


def test_a_wrapped_config_may_have_left_out_defaults_that_we_do_not_know(refuse):
    text = {key: value for key, value in newcomer().items() if key != "num_key_value_heads"}
    assert is_unknown(refuse({"model_type": "seer", "text_config": text}), "num_key_value_heads")


@pytest.mark.parametrize(
    ("changes", "layers"),
    [
        ({"first_k_dense_replace": 1}, (1, 2, 3)),
        ({"moe_layer_start_index": 1, "moe_layer_end_index": 2}, (1, 2)),
        ({"interleave_moe_layer_step": 2}, (1, 3)),
        ({"moe_layer_freq": 2}, (0, 2)),
        ({"moe_layer_freq": [0, 0, 1, 1]}, (2, 3)),
        ({"mlp_layer_types": ["dense", "sparse", "dense", "sparse"]}, (1, 3)),
    ],
)
def test_which_layers_have_experts(admit, changes, layers):
    report = admit(newcomer(awq(), num_hidden_layers=4, n_shared_experts=2, **EXPERTS, **changes))
    assert operation(report, ".experts.down_proj").layers == layers
    assert operation(report, "shared_experts.down_proj").shape == {"k": 1536, "n": 4096}
    assert set(operation(report, "mlp.down_proj").layers) == {0, 1, 2, 3} - set(layers)


@pytest.mark.parametrize(
    "products",
    [
        {name: shape for name, shape in USUAL.items() if "gate" not in name},
        {
            "self_attn.qkv_proj": (4096, 6144),
            "self_attn.o_proj": (4096, 4096),
            "mlp.gate_up_proj": (4096, 2048),
            "mlp.down_proj": (1024, 4096),
        },
        {
            "attention.wqkv": (4096, 6144),
            "attention.wo": (4096, 4096),
            "mlp.fc1": (4096, 512),
            "mlp.fc2": (512, 4096),
        },
        {name: shape for name, shape in USUAL.items() if "attn" in name}
        | {"shared_mlp.input_linear": (4096, 2048), "shared_mlp.output_linear": (1024, 4096)},
    ],
)
def test_the_tensors_tell_the_products(admit, products):
    assert shapes(admit(newcomer(gptq()), tensors(products))) == products


def test_a_known_family_cannot_lose_its_gate(admit):
    ungated = {name: shape for name, shape in USUAL.items() if "gate" not in name}
    with pytest.raises(InvalidArtifact, match="gate_proj"):
        admit(llama(gptq()), tensors(ungated))


def test_rows_that_alternate_by_head_are_split_by_whole_groups(admit, refuse):
    model = newcomer(gptq(), model_type="internlm2")
    assert shapes(admit(model, tp=8))["attention.wqkv"] == (4096, 768)
    assert "8 KV heads cannot be split" in refuse(model, tp=16).requirement


@pytest.mark.parametrize(
    ("family", "keys", "qkv"),
    [
        ("RefinedWeb", {"n_head_kv": 8}, 5120),
        ("RefinedWebModel", {"multi_query": True}, 4224),
        ("RefinedWebModel", {}, 12288),
    ],
)
def test_falcon_under_its_first_names(admit, family, keys, qkv):
    sizes = {"hidden_size": 4096, "n_head": 64, "n_layer": 2, "vocab_size": 1024}
    found = shapes(admit({"model_type": family, "quantization_config": gptq(), **sizes, **keys}))
    assert found["self_attention.query_key_value"] == (4096, qkv)
    assert found["mlp.dense_4h_to_h"] == (16384, 4096)


def test_other_modalities_stop_nothing(admit):
    speech = {"tts_config": {"hidden_size": 768}, "listen_speak_type": "asr"}
    hearing = newcomer(chunk_input=True, stream_input=True, **speech)
    seeing = {"architectures": ["Eagle2_5_VLForConditionalGeneration"], "text_config": newcomer()}
    assert admit(hearing).operations == admit(seeing).operations == admit(newcomer()).operations


def test_the_first_qwen_states_twice_its_width(admit):
    assert shapes(admit(newcomer(gptq(), model_type="qwen")))["mlp.c_proj"] == (7168, 4096)


def test_gpt2_stores_its_weights_transposed(admit):
    stored = {"transformer.h.0.mlp.c_fc.weight": ("F16", [4096, 14336])}
    report = admit(newcomer(model_type="gpt2"), stored)
    assert operation(report, "c_fc").shape == {"k": 4096, "n": 14336}


@pytest.mark.parametrize(
    ("stray", "key"),
    [
        ({"self_attn.lambda_q1": ("F32", [128])}, "lambda_q1"),
        ({"mixer.conv1d.weight": ("F16", [4096, 1, 4])}, "conv1d"),
        (gptq_tensors("mlp.side_proj", 4096, 4096, bits=2), "side_proj"),
    ],
)
def test_a_tensor_of_unknown_use_is_refused(admit, refuse, stray, key):
    assert is_unknown(refuse(newcomer(gptq()), tensors(**stray)), key)
    assert admit(newcomer(gptq()), tensors(**stray), ignore_keys=key)


@pytest.mark.parametrize("family", [newcomer, llama])
def test_experts_under_other_names_are_unknown_and_not_missing(refuse, family):
    attention = {name: shape for name, shape in USUAL.items() if "attn" in name}
    stacks = {"mlp.experts.fc1.weight": ("F16", [4, 4096, 1536])}
    stacks["mlp.experts.fc2.weight"] = ("F16", [4, 768, 4096])
    model = family(gptq(), **EXPERTS)
    assert is_unknown(refuse(model, tensors(attention, **stacks)), "fc1")


@pytest.mark.parametrize("shape", [None, (4096, 2048), (8192, 1024)])
def test_what_every_layer_of_an_unknown_family_shares_is_no_damage(admit, refuse, shape):
    odd = tensors(
        {name: each for name, each in (USUAL | {"self_attn.v_proj": shape}).items() if each}
    )
    own = {"auto_map": {"AutoModel": "mine.Mine"}, "architectures": ["MineForCausalLM"]}
    for model in (newcomer(gptq()), llama(gptq(), **own)):
        assert is_unknown(refuse(model, odd), "layers.0.self_attn.v_proj")
    with pytest.raises(InvalidArtifact, match=r"layers\.0\.self_attn\.v_proj"):
        admit(llama(gptq()), odd)
    with pytest.raises(InvalidArtifact, match=r"layers\.1\.self_attn\.v_proj"):
        admit(newcomer(gptq()), odd | gptq_tensors("model.layers.0.self_attn.v_proj", 4096, 1024))


def test_norms_and_plain_feed_forward_tensors_are_the_engines(admit):
    names = ("self_attn.q_norm.weight", "self_attn.rotary_emb.inv_freq", "mlp.act.scales")
    assert admit(newcomer(gptq()), tensors(**dict.fromkeys(names, ("F16", [128]))))


def test_a_tensor_reveals_sinks(admit):
    sinks = {"self_attn.sinks": ("F32", [32])}
    assert admit(newcomer(gptq()), tensors(**sinks)).operations[0].features == {"sinks": True}


def test_names_that_were_assumed_must_not_be_contradicted(refuse):
    assert is_unknown(refuse(newcomer(gptq()), tensors(stack="trunk.cells")), "trunk.cells")
    elsewhere = gptq(dynamic={r".*\.mixer\.out": {"bits": 3}})
    assert is_unknown(refuse(newcomer(elsewhere)), "u3b4")
    only_elsewhere = compressed(weights={"num_bits": 2})
    only_elsewhere["config_groups"]["group_0"]["targets"] = ["re:.*wqkv"]
    assert is_unknown(refuse(newcomer(only_elsewhere)), "u2b2")
