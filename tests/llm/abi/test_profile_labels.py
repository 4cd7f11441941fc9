"""Whatever its labels hold, each line of the profile log is JSON."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from tests.llm.abi import exports as abi

pytestmark = pytest.mark.units

SET, CLEAR = (
    abi.Export("vllm_moe_marlin", f"ferrum_vllm_marlin_moe_{verb}_profile_config", {}, False)
    for verb in ("set", "clear")
)
reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@pytest.fixture
def log(units, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRUM_VLLM_MOE_LOG_CONFIG", "1")
    yield tmp_path / "profile.jsonl"
    units.call_with(CLEAR)


def configure(units, path, model=None, flags=None):
    return units.call_with(SET, bytes(path), None, None, model, 1, flags)[1]


def logged_line(units, log):
    log.unlink(missing_ok=True)
    assert units.call(abi.INT4_EXPERTS) == (0, None)
    [line] = log.read_bytes().splitlines()
    return json.loads(line)


def python_reads(source):
    try:
        json.loads(source.decode(), parse_constant=int)  # int() refuses NaN and Infinity
    except ValueError:
        return False
    return True


@reusing_fixtures
@given(model=st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1))
@example(model='a "quoted"\\name\n')
def test_a_label_comes_back_as_it_was_given(units, log, model):
    assert configure(units, log, model=model.encode()) is None
    assert logged_line(units, log)["model"] == model


@pytest.mark.parametrize(
    "model", [b"caf\xe9", b"\x80", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82"]
)
def test_a_label_that_is_not_utf8_is_refused_and_the_earlier_labels_stay(units, log, model):
    configure(units, log, model=b"earlier")
    assert "model is not UTF-8" in configure(units, log, model=model)
    assert logged_line(units, log)["model"] == "earlier"


PIECES = rb'{ } [ ] , : " "a" "\n" "\u00e9" "\u12" "\x" 0 1 - . e E+ true null NaN'.split()


@settings(reusing_fixtures, max_examples=400)
@given(
    flags=st.lists(st.sampled_from([*PIECES, b" ", b"\n"]), min_size=1, max_size=6).map(b"".join)
)
@example(flags=b'{\r\n  "graphs": [1, -2.5e+3, null],\r\n  "b": {"c": false}\r\n}')
@example(flags=b'{"a": 1,}')
@example(flags=b'{"a": 1}, "event": "other"')
@example(flags=b'"two\nlines"')
def test_flags_are_taken_exactly_when_they_are_json(units, log, flags):
    error = configure(units, log, flags=flags)
    if python_reads(flags):
        assert error is None
        assert logged_line(units, log)["runtime_flags"] == json.loads(flags)
    else:
        assert "runtime_flags_json is not JSON" in error


def test_deep_nesting_is_refused_without_a_crash(units, log):
    assert configure(units, log, flags=b"[" * 64 + b"]" * 64) is None
    assert "not JSON" in configure(units, log, flags=b"[" * 1_000_000)


def test_a_log_that_cannot_be_written_is_reported_once_and_fails_no_launch(units, log, capfd):
    configure(units, log / "in-no-folder")
    assert [units.call(abi.INT4_EXPERTS) for _ in range(3)] == [(0, None)] * 3
    [line] = capfd.readouterr().err.splitlines()
    assert "in-no-folder" in line


def test_threads_that_log_and_relabel_at_once_write_whole_lines(units, log):
    def work(number):
        configure(units, log, model=b"%d" % number * 100)
        return units.call(abi.INT4_EXPERTS)

    work(0)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(1, 200))) == {(0, None)}
    models = [json.loads(line)["model"] for line in log.read_text().splitlines()]
    assert len(models) == 200
    assert set(models) <= {str(number) * 100 for number in range(200)}
