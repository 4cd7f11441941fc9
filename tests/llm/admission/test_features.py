"""Windows, soft-capping, sinks, ALiBi and other experts: admitted once a variant has the trait."""

import pytest
from msgspec.structs import replace

import kbuild
from kbuild.errors import InvalidArtifact, InvalidUsage, UnreadableInput
from tests.llm.admission.offers import buildable, default_bundle, without
from tests.support.checkpoints import fp8, gpt_oss, gptq, llama, modelopt, newcomer, qwen_moe


def attentions(report):
    found = (each for each in report.operations if each.kind == "attention")
    return {each.layers: (each.unit, each.features) for each in found}


EDITED, PLAIN = "vllm_attention", ("vllm_paged_attention_v2", {})
WINDOWED = {(0, 1): (EDITED, {"window": 4096})}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (llama(model_type="mistral"), WINDOWED),
        (newcomer(alibi=True), {(0, 1): (EDITED, {"alibi": True})}),
        (
            llama(model_type="gemma2"),
            {(0,): (EDITED, {"window": 4096, "softcap": 50}), (1,): (EDITED, {"softcap": 50})},
        ),
        (
            gpt_oss(num_hidden_layers=2),
            {(0,): (EDITED, {"window": 128, "sinks": True}), (1,): (EDITED, {"sinks": True})},
        ),
        (
            newcomer(num_hidden_layers=4, sliding_window=64, sliding_window_pattern="LLG"),
            {(0, 1, 3): (EDITED, {"window": 64}), (2,): (EDITED, {})},
        ),
        (
            newcomer(sliding_window=64, layer_types=["full_attention", "sliding_attention"]),
            {(0,): (EDITED, {}), (1,): (EDITED, {"window": 64})},
        ),
    ],
)
def test_each_layer_gets_a_kernel_with_its_features(admit, refuse, model, expected):
    assert attentions(admit(model)) == expected
    refusal = refuse(model, offered=without(EDITED))
    assert refusal.requirement.startswith("no kernel computes")
    assert refusal.remedy.startswith("rebuild with")


def test_sinks_and_one_scratch_are_state(admit):
    state = [(each.name, each.dtype) for each in admit(gpt_oss()).operations[0].state]
    assert ("sinks", "f32") in state
    assert state[-2:] == [("seq_lens", "int32"), ("scratch", "f32")]


def test_one_feature_does_not_stand_for_another(refuse):
    kernels = (replace(each, traits={**each.traits, "sinks": 0}) for each in buildable().kernels)
    sinkless = replace(buildable(), kernels=tuple(kernels))
    assert refuse(gpt_oss(), offered=sinkless).requirement == "no kernel computes attention sinks"
    odd_head = refuse(llama(model_type="mistral", head_dim=112), offered=default_bundle())
    assert "no head size 112 for a sliding window" in odd_head.requirement


@pytest.mark.parametrize(
    ("quantization", "variant"),
    [
        (fp8(), "bf16_fp8_g-1"),
        (gptq(), "bf16_u4b8_g128"),
        (gptq(sym=False), "bf16_u4_g128"),
        (gptq(bits=8), "f16_u8b128_g128"),
        (modelopt("NVFP4"), "f16_nvfp4_g16"),
    ],
)
def test_experts_beyond_the_first_unit_go_to_the_second(admit, refuse, quantization, variant):
    model, unit = qwen_moe(quantization), "vllm_moe_marlin_ext"
    request = {"dtype": variant.partition("_")[0], "only": "experts"}
    assert admit(model, **request).needs[unit] == (variant,)
    assert refuse(model, offered=without(unit), **request).remedy.startswith("rebuild with")


@pytest.mark.parametrize(
    "model",
    [
        qwen_moe(fp8(), mlp_bias=True),
        qwen_moe(gptq(), use_bias=True),
        gpt_oss(quantization_config=gptq(64)),
    ],
)
def test_experts_with_a_bias_need_a_kernel_that_adds_it(admit, refuse, model):
    refusal = refuse(model, dtype="f16")
    assert refusal.requirement.endswith("and a bias")
    assert refusal.remedy.endswith("with --dtype bf16")
    assert "vllm_moe_marlin_ext" in admit(model, dtype="bf16").needs


@pytest.mark.parametrize("bias", [False, True])
def test_nvfp4_experts_take_a_bias_or_the_routers_weights(admit, bias):
    report = admit(qwen_moe(modelopt("NVFP4"), mlp_bias=bias), only="experts")
    assert ("topk_weights" in [each.name for each in report.operations[-1].state]) != bias
    assert any("topk_weights" in note for note in report.notes) == bias


def test_a_window_is_idle_in_a_context_no_longer_than_itself(admit):
    model = llama(model_type="mistral")
    assert attentions(admit(model, max_len=4096)) == {(0, 1): PLAIN}
    assert attentions(admit(model, max_len=4097)) == WINDOWED
    stretched = model | {"max_position_embeddings": 4096}
    assert attentions(admit(stretched)) == {(0, 1): PLAIN}
    assert attentions(admit(stretched, max_len=8192)) == WINDOWED


def test_a_shorter_context_is_offered_where_it_would_help(refuse):
    chunked = llama(attention_chunk_size=512)
    assert refuse(chunked).remedy == "cannot be built; --max-len 512 can be served"
    assert "--max-len" not in refuse(chunked | {"is_causal": False}).remedy


def test_dtype_casts_the_activations_and_the_cache(admit, refuse):
    assert refuse(llama(torch_dtype="float32")).remedy.endswith("with --dtype f16")
    model = qwen_moe(fp8(), torch_dtype="bfloat16")
    report = admit(model, dtype="half")
    assert (report.dtype, report.kv_dtype) == ("f16", "f16")
    assert "the model is bf16, and the engine casts it to f16, which may overflow" in report.notes
    remedy = refuse(llama(head_dim=32), dtype="bf16", max_len=99, offered=default_bundle()).remedy
    assert remedy.endswith("--dtype bf16 --max-len 99`")


def test_plan_and_admit_take_both_options(cli, folder):
    model, options = folder(llama(gptq(), model_type="mistral")), ("--dtype=bf16", "--max-len=512")
    assert cli("admit", model, *options, "--json").json["max_len"] == 512
    units = cli("plan", "--model", model, *options, "--json").json["units"]
    assert [unit["variants"] for unit in units] == [["bf16_u4b8_g128"], ["bf16_kvbf16_h128"]]
    for option in options:
        assert cli("plan", option, "--json").kinds == ["InvalidUsage"]


def test_a_models_plan_says_how_to_add_the_kernels_between_the_products(cli, folder):
    plan = "plan", "--model", folder(llama(gptq()))
    flags = cli(*plan).stdout.splitlines()[-1].partition(", add ")[2].split()
    units = [unit["name"] for unit in cli(*plan, *flags, "--json").json["units"]]
    assert units == ["vllm_marlin", "vllm_paged_attention_v2", "vllm_decoder", "vllm_routing"]
    assert "--unit" not in cli(*plan, *flags).stdout + cli("plan").stdout


def test_a_report_for_a_short_context_plans_no_other(folder):
    report = kbuild.admit(folder(llama(model_type="mistral")), max_len=512)
    with pytest.raises(InvalidArtifact, match="a context of 512, not 8192"):
        kbuild.plan(models=report, max_len=8192)


@pytest.mark.parametrize("value", [-1, float("nan"), float("inf")])
@pytest.mark.parametrize("key", ["attn_logit_softcapping", "attention_multiplier"])
def test_a_factor_that_no_kernel_takes_is_named(admit, key, value):
    with pytest.raises(UnreadableInput, match=key):
        admit(newcomer(**{key: value}))


@pytest.mark.parametrize("options", [{"max_len": 0}, {"max_len": "9"}, {"dtype": "fp8"}])
def test_bad_options_are_refused(admit, options):
    with pytest.raises(InvalidUsage):
        admit(llama(), **options)
