"""Configs and folders as they are published, saved and mistyped."""

import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kbuild.errors import KbuildError, MissingCapability, UnreadableInput
from kbuild.llm.admission.admit import admit_model
from kbuild.llm.admission.deployment import Deployment
from kbuild.llm.checkpoints.config import Config
from kbuild.llm.checkpoints.folder import MAX_JSON_BYTES
from tests.llm.admission.offers import buildable
from tests.support.checkpoints import (
    compressed,
    gptq,
    gptq_tensors,
    llama,
    operation,
    qwen_moe,
    write_model,
)

CLEAN = llama(gptq())
TEXT = json.dumps(CLEAN, indent=2)


def operations(path):
    return admit_model(path, buildable(), Deployment()).operations


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode(),
        json.dumps(CLEAN, separators=(",", ":"), sort_keys=True).encode(),
        TEXT.replace('"llama"', '"Llama "').encode(),
        json.dumps(CLEAN, indent="\t").encode() + b"\n\n",
        TEXT.replace("4096", "4096.0").encode(),
        TEXT.replace("4096", '"4096"').encode(),
        TEXT.replace('"torch_dtype"', '"dtype"').replace("float16", "torch.float16").encode(),
        json.dumps(CLEAN | {"time_step_limit": [0, float("inf")]}).encode(),
        json.dumps(
            CLEAN | dict.fromkeys(["head_dim", "dtype", "rope_scaling", "text_config"])
        ).encode(),
        json.dumps(CLEAN | {"model_type": None, "architectures": ["LlamaForCausalLM"]}).encode(),
        json.dumps({"model_type": "llava", "text_config": CLEAN}).encode(),
    ],
    ids=lambda saved: "",
)
def test_saved_another_way(folder, tmp_path, saved):
    (tmp_path / "llama.json").write_bytes(saved)
    assert operations(tmp_path / "llama.json") == operations(folder(CLEAN))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON"),
        (TEXT[:-2] + ",\n}", "not JSON: .* line"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a JSON object"),
        ("{}", "no model_type"),
        (json.dumps(llama(hidden_size=0)), "hidden_size"),
        (json.dumps(llama(hidden_size=2**31)), "hidden_size"),
        (json.dumps(llama(hidden_size=16)), "less than num_attention_heads"),
        (json.dumps(llama(num_attention_heads=True)), "num_attention_heads"),
        (json.dumps(llama(num_hidden_layers=10**9)), "num_hidden_layers"),
        (json.dumps(qwen_moe(num_experts=10**9)), "experts over all layers"),
        (json.dumps(llama(torch_dtype="float17")), "float17"),
    ],
    ids=lambda value: value[:12],
)
def test_an_unreadable_config_names_the_cause(tmp_path, text, cause):
    (tmp_path / "config.json").write_text(text)
    with pytest.raises(UnreadableInput, match=cause):
        operations(tmp_path)


def test_a_huge_config_is_not_read(tmp_path):
    with (tmp_path / "config.json").open("wb") as file:
        file.truncate(MAX_JSON_BYTES + 1)
    with pytest.raises(UnreadableInput, match="larger than 64 MiB"):
        operations(tmp_path)


def test_the_familys_defaults_fill_a_text_config(admit):
    report = admit(
        {"model_type": "llava", "dtype": "bfloat16", "text_config": {"vocab_size": 32064}}
    )
    assert operation(report, "down_proj").shape == {"k": 11008, "n": 4096}
    assert report.dtype == "bf16"
    assert "default is taken: hidden_size=4096" in report.notes[1]


@pytest.mark.parametrize(
    ("name", "content", "variant"),
    [
        ("quantize_config.json", {"bits": 4, "group_size": 32, "desc_act": False}, "f16_u4b8_g32"),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 64, "version": "GEMM"}, "f16_u4_g64"),
        ("quant_config.json", {"bits": 4, "group_size": 64, "sym": True}, "f16_u4b8_g64"),
        ("hf_quant_config.json", {"quantization": {"quant_algo": "FP8"}}, "f16_fp8_g-1"),
    ],
)
def test_settings_in_a_file_of_their_own(folder, name, content, variant):
    model = folder(llama())
    (model / name).write_text(json.dumps(content), encoding="utf-8-sig")
    for path in (model, model / "config.json"):
        assert operation(admit_model(path, buildable(), Deployment()), "o_proj").variant == variant


def test_config_json_wins_over_a_side_file_which_fills_its_gaps(folder):
    model = folder(llama({"quant_method": "gptq", "bits": 8}))
    (model / "quantize_config.json").write_text('{"bits": 4, "group_size": 32}')
    assert (
        operation(admit_model(model, buildable(), Deployment()), "o_proj").variant
        == "f16_u8b128_g32"
    )


@pytest.fixture
def snapshot(tmp_path):
    """As in the hub's cache: each file is a link to a blob."""
    tensors = gptq_tensors("model.layers.0.self_attn.o_proj", 4096, 4096, group=64)
    blobs = write_model(tmp_path / "blobs", llama(gptq(), num_hidden_layers=1), tensors)
    snapshot = tmp_path / "snapshots" / "abc"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(sorted(blobs.iterdir())):
        file.rename(blobs / str(number))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    return snapshot


def test_links_are_followed_but_neighbours_are_those_of_the_link(snapshot):
    report = admit_model(snapshot / "config.json", buildable(), Deployment())
    assert operation(report, "o_proj").variant == "f16_u4b8_g64"


def test_wrong_paths_name_the_way_out(snapshot, tmp_path):
    for path, cause in [
        (tmp_path, f"name a snapshot, such as {snapshot}"),
        (tmp_path / "org" / "model", "must be downloaded first"),
        (snapshot / "model.safetensors", "name the model's folder"),
    ]:
        with pytest.raises(UnreadableInput, match=cause):
            operations(path)
    (tmp_path / "blobs" / "1").unlink()
    with pytest.raises(UnreadableInput, match=r"links to \.\./\.\./blobs/1, which is missing"):
        operations(snapshot)


def test_a_pipe_among_the_shards_is_not_waited_for(folder):
    model = folder(llama())
    os.mkfifo(model / "model.safetensors")
    with pytest.raises(UnreadableInput, match="not a regular file"):
        operations(model)


def test_gguf_is_refused_by_name(folder):
    model = folder(llama())
    (model / "q4.gguf").write_bytes(b"GGUF\x03\0\0\0")
    for path in (model, model / "q4.gguf"):
        with pytest.raises(MissingCapability, match="GGUF"):
            operations(path)


ODD_VALUES = st.sampled_from(
    [
        None,
        True,
        -1,
        0,
        1,
        3,
        48,
        2**31 - 1,
        2**70,
        1.5,
        float("nan"),
        "",
        "x",
        "\ud800",
        [],
        [0],
        {},
    ]
)
SETTINGS_FIELDS = ["bits", "group_size", "dynamic", "desc_act", "quant_method", "config_groups"]


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from([llama, qwen_moe]),
    st.sampled_from([gptq(), compressed()]),
    st.dictionaries(st.sampled_from(Config.__struct_fields__), ODD_VALUES, max_size=2),
    st.dictionaries(st.sampled_from(SETTINGS_FIELDS), ODD_VALUES, max_size=1),
    st.sampled_from([1, 2, 3]),
)
def test_odd_values_give_a_report_or_a_named_error(
    admit, family, quantization, changes, quantization_changes, tp
):
    try:
        report = admit(family(quantization | quantization_changes, **changes), tp=tp)
    except KbuildError as error:
        cause = str(error)
    else:
        cause = report.operations[0].variant
    assert cause
