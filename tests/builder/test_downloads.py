"""Downloads from servers that misbehave, and through pip's settings."""

import gzip
import socket
import ssl
import zlib

import pytest

from kbuild.builder.progress import Progress
from kbuild.builder.sources.download import download
from kbuild.builder.sources.pinned_file import PinnedFile
from kbuild.errors import InvalidUsage, SourceUnavailable, UnreadableInput
from tests.support.index import empty_index, pip_config, serving  # noqa: F401
from tests.support.programs import run
from tests.support.projects import sha256

DATA = gzip.compress(b"an archive" * 100)
NAME = "up-1.0.tar.gz"
PAGE, FILE = "/up/", f"/up/{NAME}"
SDIST = PinnedFile("up", "1.0", sha256(DATA), "up")


@pytest.fixture
def index(empty_index):  # noqa: F811
    empty_index.add(NAME, DATA)
    return empty_index


@pytest.fixture(autouse=True)
def pauses(monkeypatch, index):
    taken = []
    monkeypatch.setattr("kbuild.builder.sources.download.sleep", taken.append)
    return taken


def fetch(file=SDIST):
    return download(file, Progress()).data


@pytest.mark.parametrize("path", [PAGE, FILE])
@pytest.mark.parametrize(
    "answer",
    [(503, {}, b""), (429, {}, b""), (200, {"Content-Length": len(DATA)}, DATA[:9])],
    ids=["down", "busy", "cut"],
)
def test_a_passing_failure_is_tried_again_after_longer_pauses(index, pauses, path, answer):
    index.answers[path] = [answer] * 2
    assert fetch() == DATA
    assert pauses == [0.25, 0.5]


def test_retry_after_is_heeded_up_to_a_minute(index, pauses):
    waits = (7, 9999, "Fri, 01 Jan 2027 00:00:00 GMT")
    index.answers[FILE] = [(429, {"Retry-After": wait}, b"") for wait in waits]
    assert fetch() == DATA
    assert pauses == [7, 60, 1]


def test_pips_retries_is_the_limit(index, monkeypatch):
    monkeypatch.setenv("PIP_RETRIES", "1")
    index.answers[FILE] = [(502, {}, b"")] * 9
    with pytest.raises(SourceUnavailable, match=r"answered 502; .*kbuild vendor"):
        fetch()
    assert index.requests.count(FILE) == 2
    monkeypatch.setenv("PIP_RETRIES", "often")
    with pytest.raises(InvalidUsage, match="`retries` must be a number"):
        fetch()


@pytest.mark.parametrize(
    ("answer", "cause"), [((404, {}, b""), "answered 404"), ((200, {}, b"x"), "has the sha256")]
)
def test_a_lasting_failure_is_not_tried_again(index, pauses, answer, cause):
    index.answers[FILE] = [answer]
    with pytest.raises(SourceUnavailable, match=cause):
        fetch()
    assert not pauses


def test_a_place_that_is_down_or_missing_does_not_stop_the_next(index, monkeypatch, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "absent"))
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", index.url)
        assert fetch() == DATA


def test_a_folder_of_links_comes_before_any_index(index, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(index.folder / "up"))
    assert fetch() == DATA
    assert not index.requests


@pytest.mark.parametrize(
    ("encoding", "body"),
    [("gzip", DATA), ("gzip", gzip.compress(DATA)), ("deflate", zlib.compress(DATA)), ("", DATA)],
    ids=["a label only", "gzip", "deflate", "empty"],
)
def test_content_encoding_does_not_change_the_file(index, encoding, body):
    index.answers[FILE] = [(200, {"Content-Encoding": encoding}, body)]
    assert fetch() == DATA


def test_a_wheel_is_found_among_those_of_other_processors_and_reports_its_progress(index):
    for machine in ("aarch64", "s390x", "x86_64"):
        index.add(f"up-1.0-py3-none-linux_{machine}.whl", machine.encode())
    wheel = PinnedFile.of_wheel("up-1.0-py3-none-linux_s390x.whl", sha256(b"s390x"))
    progress, seen = Progress(), []
    progress.download = lambda *facts: seen.append(facts)
    assert download(wheel, progress).data == b"s390x"
    assert seen[-1] == (5, 5, wheel.wheel)
    assert fetch() == DATA


@pytest.fixture
def certificate(index, tmp_path, monkeypatch):
    """Of an index over TLS, which pip is then set to."""
    key, certificate = tmp_path / "tls.key", tmp_path / "tls.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=index -addext"
    run(*request.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serving(index.folder, tls) as server:
        monkeypatch.setenv("PIP_INDEX_URL", server.url)
        yield certificate


@pytest.mark.parametrize(
    "variable", ["PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"]
)
def test_a_certificate_is_trusted_only_once_a_variable_names_it(
    certificate, variable, monkeypatch, pauses
):
    with pytest.raises(SourceUnavailable, match=r"certificate is not trusted .* PIP_CERT"):
        fetch()
    assert not pauses
    monkeypatch.setenv(variable, str(certificate))
    assert fetch() == DATA


def test_certificates_may_lie_in_a_folder(certificate, monkeypatch, tmp_path):
    run("openssl", "rehash", tmp_path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path))
    assert fetch() == DATA


def test_a_certificate_that_cannot_be_read_is_named_with_its_variable(monkeypatch, tmp_path):
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "absent.pem"))
    with pytest.raises(UnreadableInput, match=r"absent\.pem: CURL_CA_BUNDLE names it"):
        fetch()
