"""Model folders for tests: a config, and safetensors files that hold a header and nothing else."""

import json

_DIMENSIONS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)


def config(model_type, *dimensions, **others):
    sizes = dict(zip(_DIMENSIONS, dimensions, strict=True))
    return {"model_type": model_type, "torch_dtype": "float16", **sizes, **others}


def llama(quantization=None, **changes):
    """Llama-3.1-8B's dimensions, with two layers."""
    return config("llama", 4096, 14336, 2, 32, 8, quantization_config=quantization) | changes


def newcomer(quantization=None, **changes):
    """The same, in a family that no table has."""
    family = {"model_type": "newcomer", "architectures": ["NewcomerForCausalLM"]}
    return llama(quantization, vocab_size=1024, **family) | changes


def llama_8b_gptq():
    return llama(gptq(), num_hidden_layers=32, vocab_size=128256)


def qwen_moe(quantization=None, **changes):
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 768}
    dimensions = config("qwen3_moe", 2048, 6144, 2, 32, 4, head_dim=128, **experts)
    return dimensions | {"quantization_config": quantization} | changes


def gpt_oss(**changes):
    skipped = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"]
    return config("gpt_oss", 2880, 2880, 24, 64, 8) | {
        "torch_dtype": None,
        "num_local_experts": 32,
        "quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": skipped},
        **changes,
    }


def gptq(group_size=128, **others):
    usual = {"quant_method": "gptq", "bits": 4, "desc_act": False, "sym": True}
    return usual | {"group_size": group_size} | others


def awq(group_size=128, **others):
    usual = {"quant_method": "awq", "bits": 4, "zero_point": True, "version": "gemm"}
    return usual | {"group_size": group_size} | others


def fp8(**others):
    return {"quant_method": "fp8", "activation_scheme": "dynamic", **others}


def auto_round(packing="auto_round:auto_gptq", **others):
    usual = {"quant_method": "auto-round", "bits": 4, "group_size": 128, "sym": True}
    return usual | {"data_type": "int", "packing_format": packing} | others


def modelopt(algorithm, **others):
    return {"quant_method": "modelopt", "quant_algo": algorithm, **others}


def compressed(format="pack-quantized", inputs=None, weights=(), **others):
    usual = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 128}
    group = {"targets": ["Linear"], "weights": usual | dict(weights), "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": format,
        "config_groups": {"group_0": group},
        "ignore": ["lm_head"],
        **others,
    }


def gptq_tensors(module, k, n, *, group=128, bits=4):
    groups = -(-k // group)
    return {
        f"{module}.qweight": ("I32", [k * bits // 32, n]),
        f"{module}.qzeros": ("I32", [groups, n * bits // 32]),
        f"{module}.scales": ("F16", [groups, n]),
        f"{module}.g_idx": ("I32", [k]),
    }


def write_header(file, tensors):
    entries = {
        name: {"dtype": dtype, "shape": shape, "data_offsets": [0, 0]}
        for name, (dtype, shape) in tensors.items()
    }
    header = json.dumps({"__metadata__": {"format": "pt"}, **entries}).encode()
    file.write_bytes(len(header).to_bytes(8, "little") + header)


def write_model(folder, settings, tensors=None):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(settings, indent=2))
    if tensors:
        write_header(folder / "model.safetensors", tensors)
    return folder


def operation(report, name):
    """The one operation whose name ends so."""
    (found,) = [each for each in report.operations if each.name.endswith(name)]
    return found
