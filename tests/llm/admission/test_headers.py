"""Safetensors headers give the real shapes and formats."""

import json

import pytest

import kbuild
from kbuild.errors import InvalidArtifact, UnreadableInput
from kbuild.llm.checkpoints.safetensors import MAX_HEADER_BYTES
from tests.support.checkpoints import (
    awq,
    compressed,
    fp8,
    gpt_oss,
    gptq,
    gptq_tensors,
    llama,
    operation,
    qwen_moe,
    write_header,
)

O_PROJ = "model.layers.0.self_attn.o_proj"
ONE_LAYER = {"num_hidden_layers": 1}


def o_proj(**tensors):
    return {f"{O_PROJ}.{leaf}": tensor for leaf, tensor in tensors.items()}


E4M3 = ("F8_E4M3", [4096, 4096])
PACKED = {"weight_packed": ("I32", [4096, 512]), "weight_scale": ("F16", [4096, 64])}


@pytest.mark.parametrize(
    ("settings", "tensors", "storage"),
    [
        (gptq(), gptq_tensors(O_PROJ, 4096, 4096), "GPTQ u4b8, group 128"),
        (gptq(), gptq_tensors(O_PROJ, 4096, 4096, group=32), "GPTQ u4b8, group 32"),
        (gptq(), gptq_tensors(O_PROJ, 4096, 4096, group=4096), "GPTQ u4b8, per channel"),
        (gptq(), gptq_tensors(O_PROJ, 4096, 4096, bits=8), "GPTQ u8b128, group 128"),
        (gptq(), o_proj(weight=("F16", [4096, 4096])), "unquantised"),
        (gptq(), o_proj(B=("I32", [256, 8192]), s=("F16", [1, 4096])), "Marlin u4b8, per channel"),
        (
            awq(modules_to_not_convert=["o_proj"]),
            o_proj(
                qweight=("I32", [4096, 512]), scales=("F16", [64, 4096]), qzeros=("I32", [64, 512])
            ),
            "AWQ u4, group 64",
        ),
        (compressed(), o_proj(**PACKED), "compressed-tensors u4b8, group 64"),
        (
            compressed(),
            o_proj(**PACKED, weight_g_idx=("I32", [4096])),
            "compressed-tensors u4b8, group 64, act-order",
        ),
        (fp8(), o_proj(weight=E4M3, weight_scale=("F32", [])), "FP8, per channel"),
        (fp8(), o_proj(weight=E4M3, weight_scale=("F32", [4096, 1])), "FP8, per channel"),
        (None, o_proj(weight=E4M3, weight_scale_inv=("F32", [32, 32])), "FP8, blocks of 128x128"),
        (
            fp8(weight_block_size=[128, 128]),
            o_proj(weight=E4M3, weight_scale=("F32", [1])),
            "FP8, per channel",
        ),
        (
            {"quant_method": "modelopt", "quant_algo": "NVFP4"},
            o_proj(
                weight=("U8", [4096, 2048]),
                weight_scale=("F8_E4M3", [4096, 256]),
                weight_scale_2=("F32", []),
            ),
            "NVFP4, group 16",
        ),
    ],
)
def test_the_header_decides_the_format(admit, settings, tensors, storage):
    assert operation(admit(llama(settings, **ONE_LAYER), tensors), "o_proj").storage == storage


@pytest.mark.parametrize(
    ("settings", "tensors", "cause"),
    [
        (None, gptq_tensors(O_PROJ, 4096, 4096), "no declared format"),
        (None, o_proj(weight=("U8", [4096, 4096])), "no linear weight"),
        (None, o_proj(weight=E4M3), "no linear weight"),
        (gptq(), o_proj(qweight=("I16", [1024, 4096])), "I16 values"),
        (gptq(), o_proj(qweight=("I32", [4096, 512])), "packs along K alone"),
        (gptq(), o_proj(qweight=("I32", [512, 4096]), scales=("F16", [33, 4096])), "do not cover"),
        (gptq(), o_proj(qweight=("I32", [512, 4096]), scales=("F16", [32, 2048])), "do not cover"),
        (gptq(), o_proj(qweight=("I32", [512, 4096]), scales=("F16", [0, 4096])), "do not cover"),
        (None, o_proj(weight=("F16", [4096, 2048])), r"the config gives \[4096, 4096\]"),
    ],
)
def test_a_malformed_tensor_is_named(admit, settings, tensors, cause):
    with pytest.raises(InvalidArtifact, match=cause) as raised:
        admit(llama(settings), tensors)
    assert raised.value.subject == O_PROJ


def test_a_foreign_format_is_refused_even_when_it_is_stored_as_floats(refuse):
    tensors = {"model.layers.0.mlp.gate_proj.weight": ("BF16", [14680064, 1])}
    assert refuse(llama({"quant_method": "bitsandbytes"}), tensors).storage == "bitsandbytes"


def test_a_pruned_layer_has_its_own_width(admit, refuse):
    mlp = "model.layers.1.mlp"
    tensors = gptq_tensors(f"{mlp}.gate_proj", 4096, 384) | gptq_tensors(
        f"{mlp}.down_proj", 384, 4096
    )
    downs = [each for each in admit(llama(gptq()), tensors).operations if "down" in each.name]
    assert [(each.layers, each.shape["k"]) for each in downs] == [((0,), 14336), ((1,), 384)]
    assert refuse(llama(gptq()), tensors, tp=2).operation == "linear mlp.down_proj (layers 1)"


@pytest.mark.parametrize("prefix", ["language_model.model.", "model.language_model."])
def test_the_language_model_is_found_beside_a_vision_tower(admit, prefix):
    tensors = {
        "vision_tower.layers.0.self_attn.o_proj.weight": ("BF16", [1152, 1152]),
        f"{prefix}embed_tokens.weight": ("BF16", [32000, 4096]),
        **gptq_tensors(f"{prefix}layers.0.self_attn.o_proj", 4096, 4096, group=64),
    }
    text = llama(torch_dtype=None, **ONE_LAYER)
    report = admit(
        {"model_type": "llava", "text_config": text, "quantization_config": gptq()}, tensors
    )
    assert operation(report, "o_proj").variant == "bf16_u4b8_g64"


def test_stacked_mxfp4_experts(admit):
    experts = "model.layers.0.mlp.experts"
    tensors = {
        f"{experts}.down_proj_blocks": ("U8", [32, 2880, 90, 16]),
        f"{experts}.down_proj_scales": ("U8", [32, 2880, 90]),
        f"{experts}.gate_up_proj": ("BF16", [32, 2880, 5760]),
    }
    report = admit(gpt_oss(**ONE_LAYER), tensors, only="experts")
    assert [each.variant for each in report.operations] == [None, "bf16_mxfp4_g32"]
    tensors[f"{experts}.down_proj_blocks"] = ("U8", [32, 2880, 91, 16])
    with pytest.raises(InvalidArtifact, match="take 2880, not 2912"):
        admit(gpt_oss(**ONE_LAYER), tensors, only="experts")


def test_every_expert_is_read(admit, refuse):
    tensors = gptq_tensors("model.layers.0.mlp.gate", 2048, 64)
    for expert in range(64):
        tensors |= gptq_tensors(
            f"model.layers.0.mlp.experts.{expert}.down_proj", 768, 2048, group=64
        )
    model = qwen_moe(gptq(), num_experts=64, **ONE_LAYER)
    report = admit(model, tensors)
    assert operation(report, "experts.down_proj").variant == "f16_u4b8_g64"
    assert operation(report, "mlp.gate").variant == "f16_u4b8_g128"
    tensors |= gptq_tensors("model.layers.0.mlp.experts.63.down_proj", 768, 2048, group=32)
    assert "several formats" in refuse(model, tensors).storage


def test_the_index_picks_the_shards_and_a_module_may_span_them(folder):
    model = folder(llama(gptq(), **ONE_LAYER))
    write_header(model / "a.safetensors", o_proj(qweight=("I32", [512, 4096])))
    write_header(model / "b.safetensors", o_proj(scales=("F16", [64, 4096])))
    write_header(model / "stale.safetensors", o_proj(scales=("F16", [1, 4096])))
    shards = {"x": "a.safetensors", "y": "b.safetensors", "z": "not-downloaded.safetensors"}
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    report = kbuild.admit(model)
    assert operation(report, "o_proj").variant == "f16_u4b8_g64"
    assert report.notes == ("6 projections are in no header, and are taken as declared",)


def test_the_weights_are_not_read(folder):
    model = folder(llama(gptq(), **ONE_LAYER), gptq_tensors(O_PROJ, 4096, 4096, group=64))
    with (model / "model.safetensors").open("ab") as file:
        file.truncate(2**40)  # sparse, and more than any memory
    assert operation(kbuild.admit(model), "o_proj").variant == "f16_u4b8_g64"


def test_a_git_lfs_pointer_is_noted(folder):
    model = folder(llama())
    (model / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS pointer" in kbuild.admit(model).notes[0]


@pytest.mark.parametrize(
    ("length", "header", "cause"),
    [
        (0, b"", "ends inside its header"),
        (100, b"{}", "ends inside its header"),
        (MAX_HEADER_BYTES + 1, b"{}", "headers pass"),
        (2**64 - 1, b"{}", "no safetensors file"),
        (2, b"[]", "header is damaged"),
        (8, b'{"\xff": 1}', "header is damaged"),
        (9, b'{"a": {}}', "missing required field"),
    ],
)
def test_a_damaged_file_is_named(folder, length, header, cause):
    file = folder(llama()) / "model.safetensors"
    file.write_bytes(length.to_bytes(8, "little") + header)
    with pytest.raises(UnreadableInput, match=cause) as raised:
        kbuild.admit(file.parent)
    assert raised.value.source == str(file)
