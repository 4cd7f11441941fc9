"""`kbuild.load_layers` on the host, against a float64 dequantisation."""

import json
import tracemalloc
from collections import deque

import numpy as np
import pytest
from safetensors.numpy import save_file

import kbuild
from kbuild.errors import InvalidArtifact, InvalidUsage, MissingCapability, UnreadableInput
from kbuild.llm.checkpoints.describe import describe
from kbuild.llm.checkpoints.folder import read_checkpoint
from tests.llm.kernels.reference import small_float
from tests.support.checkpoints import llama, write_model
from tests.support.quantised import FORMATS, Quantised
from tests.support.words import INTERLEAVED

DOWN = "model.layers.1.mlp.down_proj"
OFFSHOOT = {"model_type": "offshoot", "architectures": ["OffshootForCausalLM"]}
UNTIED = {"tie_word_embeddings": False}


def codes_of(weight, bits):
    """[K, N], by the place of each value in a tile."""
    k, n = np.ogrid[: weight.k, : weight.n]
    half, pair, odd, side = k % 16 // 8, k % 8 // 2, k % 2, n % 16 // 8
    fragment = 4 * odd + 2 * side + half if bits == 4 else 4 * side + 2 * odd + half
    place = 1024 * (n // 64) + 32 * (4 * (n % 8) + pair) + 8 * (n % 64 // 16) + fragment
    words = weight.values.view(np.uint32)[k // 16, place * bits // 32].astype(np.int64)
    return words >> place * bits % 32 & 2**bits - 1


def in_order(permuted):
    """Scales or a bias [groups, N], as the C interface describes their order."""
    d = np.arange(permuted.shape[1])
    if len(permuted) == 1:
        source = d // 32 * 32 + 2 * (d % 32 // 8) + np.array([0, 1, 8, 9, 16, 17, 24, 25])[d % 8]
    else:
        lanes = [0, 2, 1, 3, 4, 6, 5, 7] if permuted.itemsize == 1 else range(8)
        source = d // 64 * 64 + d % 64 // 8 + 8 * np.array(lanes)[d % 8]
    return permuted[:, source.argsort()]


def dequantised(weight):
    """The matrix and the bias that a kernel sees."""
    if weight.values.ndim == 3:
        experts = (weight.to(lambda tensor, e=e: tensor[e]) for e in range(len(weight.values)))
        return tuple(map(np.stack, zip(*map(dequantised, experts), strict=True)))
    bits = 8 if weight.format in ("u8b128", "fp8") else 4
    codes, stored = codes_of(weight, bits), in_order(weight.scales)
    groups = np.arange(weight.k) * len(stored) // weight.k if weight.g_idx is None else weight.g_idx
    scales, exponent_bias = stored.astype(np.float64), 15 if weight.dtype == "float16" else 127
    if weight.format == "fp8":
        values = small_float(codes, 4, 3) * 2.0 ** (7 - exponent_bias)
    elif weight.format == "mxfp4":
        values, scales = small_float(codes, 2, 1), 2 ** (scales - 127)
    elif weight.format == "nvfp4":
        values = small_float(codes, 2, 1) * 2.0 ** (1 - exponent_bias) * weight.global_scale
        scales = small_float(stored, 5, 3)
    elif weight.format == "u4":
        n = np.arange(weight.n)
        shifts = 4 * np.argsort(INTERLEAVED)[n % 64 // 8]
        values = codes - (weight.zeros[:, n // 64 * 8 + n % 8] >> shifts & 15)[groups]
    else:
        values = codes - 2 ** (bits - 1)
    dense = values * scales[groups]
    bias = np.zeros(weight.n) if weight.bias is None else in_order(weight.bias[None])[0]
    return dense if weight.perm is None else dense[weight.perm.argsort()], bias.astype(np.float64)


def padded(array, shape):
    return np.pad(array, [(0, want - has) for has, want in zip(array.shape, shape, strict=True)])


def check(model, folder, tp):
    report = kbuild.admit(model.write(folder), tp=tp, only="linear,experts")
    operations = {each.name: each for each in report.operations}
    for rank in range(tp):
        layers = kbuild.load_layers(folder, tp=tp, rank=rank)
        weights = {(each.index, name): w for each in layers for name, w in each.weights.items()}
        assert weights.keys() == model.dense.keys()
        for (layer, name), weight in weights.items():
            planned = operations[name]
            shape = (planned.transform and planned.transform.padded) or planned.shape
            assert (weight.k, weight.n) == (shape["k"], shape["n"])
            assert weight.format in planned.variant.split("_")
            assert (weight.perm is not None) == ("act-order" in planned.storage)
            for got, want in zip(
                dequantised(weight), model.share(layer, name, rank, tp), strict=True
            ):
                assert np.array_equal(got, padded(want, got.shape)), name
    return weights


@pytest.mark.parametrize("tp", [1, 2])
@pytest.mark.parametrize("format", [each for each in FORMATS if each != "mxfp4"])
def test_every_format(tmp_path, format, tp):
    check(Quantised(format), tmp_path, tp)


@pytest.mark.parametrize("tp", [1, 2])
@pytest.mark.parametrize("format", ["gptq act-order", "awq", "fp8 blocks", "marlin"])
def test_fused_products_with_one_kv_head_for_all_ranks(tmp_path, format, tp):
    check(Quantised(format, "phi3", kv_heads=1), tmp_path, tp)


@pytest.mark.parametrize("tp", [1, 2])
@pytest.mark.parametrize(
    ("format", "width"), [("awq", 192), ("nvfp4", 96), ("gptq by channel", 80), ("fp8", 42)]
)
def test_shards_that_fill_no_tile(tmp_path, format, width, tp):
    down = check(Quantised(format, hidden=160, width=width), tmp_path, tp)[0, "mlp.down_proj"]
    assert down.n > 160


@pytest.mark.parametrize("tp", [1, 2])
@pytest.mark.parametrize(
    "format", ["gptq", "gptq 8 bits", "awq", "compressed", "fp8", "fp8 blocks", "nvfp4"]
)
def test_experts(tmp_path, format, tp):
    check(Quantised(format, "mixtral"), tmp_path, tp)


@pytest.mark.parametrize("tp", [1, 2])
def test_stacked_experts_whose_gate_and_up_alternate(tmp_path, tp):
    model = Quantised("mxfp4", "gpt_oss", hidden=160, width=192)
    check(model, tmp_path, tp)
    model.config |= OFFSHOOT
    check(model, tmp_path, tp)


@pytest.mark.parametrize("tp", [1, 2])
@pytest.mark.parametrize("format", ["gptq act-order", "awq", "fp8 blocks", "marlin"])
def test_qkv_that_is_stored_head_by_head_comes_as_q_k_v(tmp_path, format, tp):
    model = Quantised(format)
    model.config |= {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64}
    model.tensors = {name: t for name, t in model.tensors.items() if "self_attn" not in name}
    model.linear(0, "attention.wqkv", 256, 1024)
    model.linear(0, "attention.wo", 512, 256)
    layer = next(kbuild.load_layers(model.write(tmp_path), tp=tp, rank=tp - 1))
    stored = np.vstack([model.dense[0, "attention.wqkv"], model.bias[0, "attention.wqkv"]])
    by_kv_head = stored.reshape(257, 4, 256)[:, -4 // tp :]
    wanted = np.hstack([each.reshape(257, -1) for each in np.split(by_kv_head, [128, 192], 2)])
    assert np.array_equal(np.vstack(dequantised(layer.weights["attention.wqkv"])), wanted)


@pytest.mark.parametrize(
    ("family", "keys", "head_by_head"),
    [
        ("gpt_neox", {}, True),
        ("gpt2", {}, False),
        ("gpt_bigcode", {}, False),
        ("gpt_bigcode", {"multi_query": False}, True),
        ("chatglm", {"multi_query_attention": True}, False),
        ("chatglm", {"multi_query_attention": False}, True),
    ],
)
def test_which_families_store_it_so(tmp_path, family, keys, head_by_head):
    settings = llama(model_type=family, num_key_value_heads=None, vocab_size=96, **keys)
    qkv = describe(read_checkpoint(write_model(tmp_path, settings)), ()).products[0]
    assert qkv.spans[0].mixed == (128, 128, 128) * head_by_head


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize("format", ["nvfp4", "nvfp4 compressed"])
def test_an_expert_whose_gate_and_up_differ_in_their_global_scale(tmp_path, format, dtype):
    model, ratios = Quantised(format, "mixtral"), (1.077, 0.1, 4)
    for expert, ratio in enumerate(ratios):
        (name,) = (n for n, t in model.tensors.items() if f".{expert}.w3." in n and not t.ndim)
        model.tensors[name] *= np.float32(1 / ratio if "global" in name else ratio)
    gate, up = np.split(model.dense[0, "block_sparse_moe.experts.gate_up_proj"], 2, axis=2)
    wanted = np.concatenate([gate, up * np.reshape(ratios, (3, 1, 1))], axis=2)
    got = dequantised(experts_of(model.write(tmp_path), dtype=dtype)[0])[0]
    np.testing.assert_allclose(got, wanted, rtol=1 / 17)
    for exact in (np.s_[0, :, 256:], np.s_[1, :, :256], np.s_[2]):
        np.testing.assert_allclose(got[exact], wanted[exact], rtol=1e-6)


@pytest.mark.parametrize("value", [np.nan, np.inf, -1])
@pytest.mark.parametrize("part", ["w1", "w3"])
def test_a_global_scale_that_is_none(tmp_path, part, value):
    model = Quantised("nvfp4", "mixtral")
    model.tensors[f"model.layers.0.block_sparse_moe.experts.2.{part}.weight_scale_2"][...] = value
    with pytest.raises(InvalidArtifact, match=r"experts\.2\.w1.*global.scale"):
        experts_of(model.write(tmp_path))


def with_expert_biases(format, value):
    model = Quantised(format, "mixtral")
    modules = {name.rpartition(".")[0] for name in model.tensors if ".experts." in name}
    model.tensors |= {f"{module}.bias": np.full(256, value, "f2") for module in modules}
    return model


def experts_of(folder, **options):
    weights = next(kbuild.load_layers(folder, **options)).weights
    return [weights[f"block_sparse_moe.experts.{name}_proj"] for name in ("gate_up", "down")]


@pytest.mark.parametrize("stacked", [False, True])
def test_a_bias_that_only_the_headers_show_needs_a_kernel_that_adds_it(tmp_path, stacked):
    model = with_expert_biases("fp8 by channel", 0.5)
    if stacked:
        model.restack("experts.gate_up_proj_{}", "experts.down_proj_{}")
    with pytest.raises(MissingCapability, match=r"and a bias.*--dtype bf16"):
        kbuild.load_layers(model.write(tmp_path))
    assert all((each.bias == 0.5).all() for each in experts_of(tmp_path, dtype="bf16"))


def test_the_zeros_that_autogptq_stores_as_a_bias_are_dropped_and_nothing_else(tmp_path):
    experts = experts_of(with_expert_biases("gptq", 0).write(tmp_path))
    assert [each.bias for each in experts] == [None, None]
    with pytest.raises(InvalidArtifact, match=r"experts\.0\.w1.*bias.*zeros"):
        experts_of(with_expert_biases("gptq", 0.5).write(tmp_path))


@pytest.mark.parametrize("format", ["fp8 by channel", "compressed"])
def test_granites_stacked_experts(tmp_path, format):
    model = Quantised(format, "mixtral")
    model.restack("input_linear.{}", "output_linear.{}")
    check(model, tmp_path, 2)
    del model.tensors["model.layers.0.block_sparse_moe.output_linear.weight_scale"]
    with pytest.raises(InvalidArtifact, match=r"output_linear.*weight_scale"):
        kbuild.load_layers(model.write(tmp_path))


def test_granites_shared_experts(tmp_path):
    model = Quantised("gptq", "mixtral")
    model.config["shared_intermediate_size"] = 128
    model.linear(0, "shared_mlp.input_linear", 256, 256)
    model.linear(0, "shared_mlp.output_linear", 128, 256)
    check(model, tmp_path, 1)


@pytest.mark.parametrize("router", ["gate.wg", "router.gate"])
def test_a_router_whose_weight_lies_one_module_down(tmp_path, router):
    model, block = Quantised("gptq", "mixtral"), "model.layers.0.block_sparse_moe"
    model.tensors[f"{block}.{router}.weight"] = model.tensors.pop(f"{block}.gate.weight")
    check(model, tmp_path, 1)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("hidden", [256, 384, 512])
def test_stacked_fp8_experts_either_way_round_even_if_one_is_square(tmp_path, hidden, transposed):
    model = Quantised("fp8 blocks", "mixtral", hidden=hidden)
    model.restack("experts.gate_up_proj_{}", "experts.down_proj_{}", transposed=transposed)
    check(model, tmp_path, 2)


@pytest.mark.parametrize(
    "shapes",
    [
        {"input_linear.weight": (3, 512, 256), "output_linear.weight": (3, 256, 256)},
        {f"experts.mlp.{name}": (3 * 256, 256) for name in ("w1", "v1", "w2")},
    ],
    ids=["Granite", "DBRX"],
)
def test_stacked_experts_that_the_quantiser_passed_over_come_as_stored(tmp_path, shapes):
    model = Quantised("gptq", "mixtral")
    model.tensors = {name: t for name, t in model.tensors.items() if ".experts." not in name}
    plain = {f"block_sparse_moe.{name}": np.ones(shape, "f2") for name, shape in shapes.items()}
    model.tensors |= {f"model.layers.0.{name}": tensor for name, tensor in plain.items()}
    assert "vllm_moe_marlin" not in kbuild.admit(model.write(tmp_path)).needs
    layer = next(kbuild.load_layers(tmp_path))
    assert len(layer.weights) == 4
    assert layer.tensors.keys() >= plain.keys()


def test_a_stack_that_lacks_an_expert(tmp_path):
    model, name = Quantised("mxfp4", "gpt_oss"), "model.layers.0.mlp.experts.down_proj_scales"
    model.tensors[name] = model.tensors[name][1:]
    with pytest.raises(InvalidArtifact, match=f"{name}.*the 3 experts"):
        kbuild.load_layers(model.write(tmp_path))


@pytest.mark.parametrize("format", ["gptq", "fp8 blocks", "nvfp4"])
def test_for_bfloat16(tmp_path, format):
    model = Quantised(format)
    weight = next(kbuild.load_layers(model.write(tmp_path), dtype="bf16")).weights["mlp.up_proj"]
    assert weight.dtype == "bfloat16"
    assert np.allclose(dequantised(weight)[0], model.dense[0, "mlp.up_proj"], rtol=2**-8, atol=0)


def test_a_shard_of_k_under_act_order_has_uneven_groups(tmp_path):
    weights = check(Quantised("gptq act-order"), tmp_path, 2)
    assert [weights[0, f"mlp.{name}_proj"].group_size for name in ("up", "down")] == [64, 0]


def test_zero_points_and_an_order_that_say_nothing_still_go_to_the_planned_kernel(tmp_path):
    model = Quantised("gptq")
    model.config["quantization_config"] = FORMATS["gptq"][0] | {"sym": False, "desc_act": True}
    check(model, tmp_path, 1)


def test_a_quantised_head_is_dealt_out_in_whole_tiles(tmp_path):
    model = Quantised("gptq")
    model.config["quantization_config"] = FORMATS["gptq"][0] | {"lm_head": True}
    del model.tensors["lm_head.weight"]
    model.linear(None, "lm_head", 256, 96)
    ranks = [[*kbuild.load_layers(model.write(tmp_path), tp=2, rank=r)][-1] for r in (0, 1)]
    whole = np.hstack([dequantised(rank.weights["lm_head"])[0] for rank in ranks])
    assert np.array_equal(whole, padded(model.dense[None, "lm_head"], (256, 128)))


def test_the_other_tensors_come_as_stored_and_progress_is_shown(tmp_path, capsys):
    model = Quantised("gptq", layers=2)
    _, second, rest = kbuild.load_layers(model.write(tmp_path / "my módel"), tp=2, rank=1)
    assert (second.index, rest.index) == (1, None)
    ((name, norm),) = second.tensors.items()
    assert np.array_equal(norm, model.tensors[f"model.layers.1.{name}"])
    assert {*rest.tensors} == {"lm_head.weight", "model.embed_tokens.weight", "model.norm.weight"}
    assert "reading layer 1" in capsys.readouterr().err
    deque(kbuild.load_layers(tmp_path / "my módel", progress=False), 0)
    assert capsys.readouterr() == ("", "")


def test_memory_does_not_grow_with_the_layers(tmp_path):
    def peak(count):
        layers = kbuild.load_layers(Quantised("gptq", layers=count).write(tmp_path / str(count)))
        tracemalloc.start()
        deque(layers, 0)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(5) < 1.2 * peak(1)


@pytest.mark.parametrize(
    "name",
    [f"{DOWN}.qweight", f"{DOWN}.scales", f"{DOWN}.bias", "model.layers.1.input_layernorm.weight"],
)
@pytest.mark.parametrize("fault", ["missing", "misshapen"])
def test_a_faulty_tensor_is_named_by_the_call_itself(tmp_path, name, fault):
    model = Quantised("gptq", layers=2)
    tensor = model.tensors.pop(name)
    if fault == "misshapen":
        model.tensors[name] = tensor[..., :-8]
    with pytest.raises(InvalidArtifact, match=name.rpartition(".")[0]):
        kbuild.load_layers(model.write(tmp_path))


@pytest.mark.parametrize("family", [{}, OFFSHOOT | UNTIED], ids=["known", "new"])
@pytest.mark.parametrize("module", ["model.embed_tokens", "model.norm", "lm_head"])
@pytest.mark.parametrize("fault", ["missing", "stored as"])
def test_a_faulty_tensor_outside_the_layers(tmp_path, family, module, fault):
    model = Quantised("gptq")
    model.config |= family
    tensor = model.tensors.pop(f"{module}.weight")
    if fault != "missing":
        model.tensors[f"{module}.weight"] = tensor[..., :-8]
    with pytest.raises(InvalidArtifact, match=f"{module}.*{fault}"):
        kbuild.load_layers(model.write(tmp_path))


@pytest.mark.parametrize("name", ["model.embed_tokens.weight", "lm_head.weight"])
def test_a_table_may_be_padded_but_not_short(tmp_path, name):
    model = Quantised("gptq")
    model.tensors["visual.merger.weight"] = model.tensors[name] = np.ones((128, 256), "f2")
    assert [*kbuild.load_layers(model.write(tmp_path))][-1].tensors[name].shape == (128, 256)
    model.tensors[name] = model.tensors[name][:95]
    with pytest.raises(InvalidArtifact, match=rf"{name}.*\[95, 256\].*\[96, 256\]"):
        kbuild.load_layers(model.write(tmp_path))


@pytest.mark.parametrize(
    ("keys", "renamed"),
    [
        ({"tie_word_embeddings": True}, {"lm_head": None}),
        ({"tie_word_embeddings": True}, {"model.embed_tokens": None}),
        ({"architectures": ["LlamaModel"]}, {"lm_head": None}),
        (OFFSHOOT, {"lm_head": None}),
        (OFFSHOOT | UNTIED, {"lm_head": "output.decoder"}),
        (OFFSHOOT, {"model.norm": None, "model.layers.0.input_layernorm": None}),
        ({}, {"model.norm": "model.final_layernorm"}),
        ({}, dict.fromkeys(["model.embed_tokens", "model.norm", "lm_head"])),
        ({}, {"model.embed_tokens": "model.tok_embeddings"}),
    ],
)
def test_what_a_model_may_lack_or_name_otherwise(tmp_path, keys, renamed):
    model = Quantised("gptq")
    model.config |= keys
    for old, new in renamed.items():
        tensor = model.tensors.pop(f"{old}.weight")
        model.tensors |= {f"{new}.weight": tensor} if new else {}
    assert len([*kbuild.load_layers(model.write(tmp_path))]) == 2


def test_a_head_that_only_the_wrapper_ties(tmp_path):
    model = Quantised("gptq")
    text = model.config | UNTIED
    model.config = {"model_type": "llava", "text_config": text, "tie_word_embeddings": True}
    del model.tensors["lm_head.weight"]
    assert len([*kbuild.load_layers(model.write(tmp_path))]) == 2


def test_a_tensor_that_the_index_lists_is_needed_unless_it_is_tied(tmp_path):
    model = Quantised("gptq")
    model.config["tie_word_embeddings"] = True
    files = dict.fromkeys([*model.tensors, "visual.merger.weight"], "a.safetensors")
    del model.tensors["lm_head.weight"]
    (model.write(tmp_path) / "model.safetensors").rename(tmp_path / "a.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    with pytest.raises(InvalidArtifact, match=r"visual\.merger\.weight.*no file holds it"):
        kbuild.load_layers(tmp_path)


def test_a_module_over_two_files_and_then_one_of_them_absent(tmp_path):
    model = Quantised("gptq", layers=2)
    (model.write(tmp_path) / "model.safetensors").unlink()
    with pytest.raises(UnreadableInput, match="safetensors files are missing"):
        kbuild.load_layers(tmp_path)
    files = dict.fromkeys(model.tensors, "a.safetensors") | {f"{DOWN}.scales": "b.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    for file in set(files.values()):
        held = {name: model.tensors[name].copy() for name in files if files[name] == file}
        save_file(held, tmp_path / file)
    down = [*kbuild.load_layers(tmp_path)][1].weights["mlp.down_proj"]
    assert np.array_equal(dequantised(down)[0], model.dense[1, "mlp.down_proj"])
    (tmp_path / "b.safetensors").unlink()
    with pytest.raises(InvalidArtifact, match=f"{DOWN}.*not downloaded"):
        kbuild.load_layers(tmp_path)


def test_layers_under_other_names_are_unknown_and_not_missing(tmp_path):
    model = Quantised("gptq")
    model.tensors = {f"thinker.{name}": tensor for name, tensor in model.tensors.items()}
    with pytest.raises(MissingCapability, match=r"thinker\.model\.layers.*unknown"):
        kbuild.load_layers(model.write(tmp_path))


def test_a_new_family_with_other_names_for_its_norm_and_its_experts(tmp_path):
    model = Quantised("gptq", "mixtral")
    model.config |= OFFSHOOT
    model.tensors = {name: t for name, t in model.tensors.items() if "_moe." not in name}
    model.tensors["model.final_norm.weight"] = model.tensors.pop("model.norm.weight")
    model.tensors["model.layers.0.mlp.experts.fc1.weight"] = np.ones((3, 256, 512), "f2")
    with pytest.raises(MissingCapability, match="layout is unknown"):
        kbuild.load_layers(model.write(tmp_path))


def test_two_models_in_one_folder(tmp_path):
    for name in ("a", "b"):
        file = Quantised("gptq").write(tmp_path) / "model.safetensors"
        file.rename(file.with_stem(name))
    with pytest.raises(UnreadableInput, match=r"a\.safetensors and b\.safetensors both hold"):
        kbuild.load_layers(tmp_path)


def test_a_type_as_an_object(tmp_path):
    first, *_ = kbuild.load_layers(Quantised("gptq").write(tmp_path), dtype=np.dtype("bfloat16"))
    assert first.weights["mlp.down_proj"].dtype == "bfloat16"


def test_a_file_that_is_cut_short(tmp_path):
    file = Quantised("fp8").write(tmp_path) / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(UnreadableInput, match=r"model\.safetensors.*download it again"):
        kbuild.load_layers(tmp_path)


@pytest.mark.parametrize(
    ("leaf", "change", "reason"),
    [
        ("scales", lambda tensor: tensor * np.nan, "finite"),
        ("g_idx", np.flip, "act-order"),
        ("qzeros", np.zeros_like, "symmetric"),
    ],
)
def test_values_that_contradict_the_settings(tmp_path, leaf, change, reason):
    model = Quantised("gptq", layers=2)
    model.tensors[f"{DOWN}.{leaf}"] = change(model.tensors[f"{DOWN}.{leaf}"])
    with pytest.raises(InvalidArtifact, match=f"{DOWN}.*{reason}"):
        list(kbuild.load_layers(model.write(tmp_path)))


@pytest.mark.parametrize("options", [{"rank": 1}, {"tp": 2, "rank": -1}, {"kernels": object()}])
def test_options_that_make_no_sense(tmp_path, options):
    with pytest.raises(InvalidUsage):
        kbuild.load_layers(Quantised("gptq").write(tmp_path), **options)
