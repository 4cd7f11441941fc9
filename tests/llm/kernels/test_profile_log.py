"""The mixture-of-experts unit's log of launches."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.devices.virtual import Mode
from tests.llm.kernels.layers import Format

pytestmark = pytest.mark.units

SWITCH, LIMIT = "FERRUM_VLLM_MOE_LOG_CONFIG", "FERRUM_VLLM_MOE_LOG_CONFIG_LIMIT"


@pytest.fixture
def log(emulated, tmp_path, monkeypatch):
    monkeypatch.setenv(SWITCH, "1")
    monkeypatch.delenv(LIMIT, raising=False)
    yield tmp_path / "log.jsonl"
    emulated.kernels.clear_profile()


@pytest.fixture
def launch(emulated):
    emulated.device.mode = Mode.IGNORE
    return emulated.experts(Format(), emulated.choices(5, 3, 4), 256, 128, block=32).launch


def lines(log):
    return [json.loads(line) for line in log.read_bytes().splitlines()] if log.exists() else []


def test_a_line_with_the_default_labels(emulated, log, launch):
    emulated.kernels.set_profile(log)
    launch()
    shape = {"prob_m": 5, "prob_n": 128, "prob_k": 256, "top_k": 3, "block": 32, "batch_x_topk": 15}
    assert lines(log) == [
        {
            "event": "vllm_moe_config",
            "source": "native",
            "commit_sha": None,
            "env_hash": "sha256:unknown",
            "model": "unknown",
            "concurrency": 1,
            "runtime_flags": {},
            "shape": shape,
        }
    ]


def test_labels_stay_text_and_a_record_stays_one_line(emulated, log, launch):
    model = 'a "quoted"\\model\n\x1b é'
    emulated.kernels.set_profile(log, model=model, runtime_flags_json='{\n  "graphs": [1, 2]\n}')
    launch()
    (line,) = lines(log)
    assert (line["model"], line["runtime_flags"]) == (model, {"graphs": [1, 2]})


def test_nothing_is_logged_without_the_switch(emulated, log, launch, monkeypatch):
    monkeypatch.delenv(SWITCH)
    emulated.kernels.set_profile(log)
    launch()
    assert lines(log) == []


@pytest.mark.parametrize(("setting", "limit"), [(None, 64), ("3", 3)])
def test_many_threads_write_whole_lines_up_to_the_limit(
    emulated, log, launch, monkeypatch, setting, limit
):
    if setting:
        monkeypatch.setenv(LIMIT, setting)
    emulated.kernels.set_profile(log)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: launch(), range(100)))
    assert len(lines(log)) == limit


def test_logging_changes_no_launch(emulated, log, launch):
    emulated.device.mode = Mode.RECORD
    launch()
    emulated.kernels.set_profile(log)
    launch()
    plain, logged = emulated.device.launches
    assert plain == logged
