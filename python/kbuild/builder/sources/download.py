"""Fetches a pinned file. Nothing in it is run, and it is returned only if its digest holds."""

import hashlib
import logging
import ssl
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from time import sleep
from typing import Any

import unearth
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from kbuild.builder.progress import Progress
from kbuild.builder.sources.archive import MAX_ARCHIVE_BYTES, ArchiveFile
from kbuild.builder.sources.pinned_file import PinnedFile
from kbuild.builder.sources.pip_settings import number, read_pip_settings, tls_context
from kbuild.errors import SourceUnavailable

_OFFLINE = (
    "to build offline, run `kbuild vendor DIR` where it can be reached, then pass --sources DIR"
)
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 60

# unearth logs each index that lacks the package; the error below says what matters.
logging.getLogger("unearth").addHandler(logging.NullHandler())


class _Failure(Exception):
    """Its text holds no address, since an index's address may hold a password."""


class _Mismatch(_Failure):
    """Another file of the same release may be the pinned one."""


class _PassingFailure(_Failure):
    """Worth another try."""

    retry_after = 0


def download(file: PinnedFile, progress: Progress) -> ArchiveFile:
    """From the first of pip's places that has it. One that is down does not stop the others."""
    settings = read_pip_settings()
    retries = int(number(settings, "retries", 5))
    failures = []
    with _client(settings) as client:
        for locate in _places(file, settings, client):
            attempt = partial(_attempt, file, locate, client, progress)
            try:
                if archive := _retrying(attempt, retries, progress):
                    return archive
            except _Failure as failure:
                failures.append(str(failure))
    wanted = file.wheel or f"file of {file.package}=={file.version}"
    reasons = dict.fromkeys(failures or [f"pip's index has no {wanted}, or does not show it"])
    raise SourceUnavailable(file.name, "; ".join([*reasons, _OFFLINE]))


def _client(settings: dict[str, str]) -> PyPIClient:
    return PyPIClient(
        trusted_hosts=settings.get("trusted-host", "").split(),
        verify=tls_context(settings),
        proxy=settings.get("proxy"),
        timeout=number(settings, "timeout", 15),
        follow_redirects=True,
        # Or unearth would take an index that is busy for one that lacks the package.
        event_hooks={"response": [_raise_if_busy]},
    )


def _raise_if_busy(response: Any) -> None:
    if response.status_code in (408, 429) or response.status_code >= 500:
        failure = _PassingFailure(f"the server answered {response.status_code}")
        with suppress(ValueError):  # a date
            failure.retry_after = int(response.headers.get("Retry-After", 0))
        raise failure


def _places(
    file: PinnedFile, settings: dict[str, str], client: PyPIClient
) -> Iterator[Callable[[], list[unearth.Link]]]:
    if file.url:
        yield partial(list, [unearth.Link(file.url)])
        return
    # With no index named, the finder starts from the default one, as pip does.
    finder = unearth.PackageFinder(
        client,  # type: ignore[arg-type]  # unearth's own client misses its own protocol
        index_urls=settings.get("index-url", "").split(),
        ignore_compatibility=True,
    )
    for url in settings.get("extra-index-url", "").split():
        finder.add_index_url(url)
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        finder.sources.clear()
    client.auth = MultiDomainBasicAuth(
        prompting=False, index_urls=[source["url"] for source in finder.sources]
    )
    for url in settings.get("find-links", "").split():
        finder.add_find_links(url)
    for source in sorted(finder.sources, key=lambda source: source["type"] == "index"):
        finder.sources = [source]
        yield partial(_links_to, file, finder)


def _links_to(file: PinnedFile, finder: unearth.PackageFinder) -> list[unearth.Link]:
    """The one with its digest, or else all that it may be: folders and some mirrors list none."""
    matches = finder.find_matches(f"{file.package}=={file.version}", allow_yanked=True)
    links = sorted((package.link for package in matches), key=lambda link: link.is_wheel)
    listed = {link.normalized: (link.hash_option or {}).get("sha256", ()) for link in links}
    if pinned := [link for link in links if file.sha256 in listed[link.normalized]]:
        return pinned[:1]
    if file.wheel:
        return [link for link in links if link.filename == file.wheel]
    # With every digest ruled out, one is still fetched, so that the refusal can give both.
    return [link for link in links if not listed[link.normalized]] or links[:1]


def _retrying(
    attempt: Callable[[], ArchiveFile | None], retries: int, progress: Progress
) -> ArchiveFile | None:
    for failed in range(retries):
        try:
            return attempt()
        except _PassingFailure as failure:
            progress.notice(f"{failure}; trying again ({failed + 1} of {retries})")
            pause = max(_FIRST_PAUSE_SECONDS * 2**failed, failure.retry_after)
            sleep(min(pause, _LONGEST_PAUSE_SECONDS))
    return attempt()


def _attempt(
    file: PinnedFile,
    locate: Callable[[], list[unearth.Link]],
    client: PyPIClient,
    progress: Progress,
) -> ArchiveFile | None:
    try:
        mismatches = []
        for link in locate():
            try:
                return _fetch(file, link, client, progress)
            except _Mismatch as mismatch:
                mismatches.append(str(mismatch))
        if mismatches:
            raise _Failure("; ".join(mismatches))
        return None
    except _Failure:
        raise
    except Exception as error:  # of whichever HTTP library this unearth uses
        raise _failure_of(error) from None


def _failure_of(error: BaseException) -> _Failure:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return _Failure(
                f"the server's certificate is not trusted ({cause.verify_message}); "
                "name its authority's file in PIP_CERT or REQUESTS_CA_BUNDLE"
            )
        cause = cause.__cause__ or cause.__context__
    # The library wraps the network's errors. These two come from a wrong path or address.
    kind = _Failure if isinstance(error, OSError | ValueError) else _PassingFailure
    return kind(f"the download failed ({type(error).__name__})")


def _fetch(
    file: PinnedFile, link: unearth.Link, client: PyPIClient, progress: Progress
) -> ArchiveFile:
    body = bytearray()
    with client.get_stream(link.normalized, headers={"Accept-Encoding": "identity"}) as response:
        if response.status_code != 200:
            raise _Failure(f"the server answered {response.status_code} for {link.filename}")
        size = int(response.headers.get("Content-Length", 0))
        for chunk in response.iter_raw():
            body += chunk
            if max(size, len(body)) > MAX_ARCHIVE_BYTES:
                raise _Failure(f"an archive may have at most {MAX_ARCHIVE_BYTES} bytes")
            progress.download(len(body), size or None, link.filename)
    digests = []
    for data in _readings(bytes(body), "Content-Encoding" in response.headers):
        digests.append(hashlib.sha256(data).hexdigest())
        if file.sha256 in digests:
            return ArchiveFile(link.filename, data)
    owner = "kbuild" if file.wheel else "the recipe"
    raise _Mismatch(f"{link.filename} has the sha256 {digests[0]}, but {owner} pins {file.sha256}")


def _readings(body: bytes, encoded: bool) -> Iterator[bytes]:
    """Some servers call a .tar.gz gzip-encoded; others do compress unasked. The digest tells."""
    yield body
    if encoded:
        with suppress(zlib.error):
            gzip_or_deflate = zlib.decompressobj(zlib.MAX_WBITS | 32)
            yield gzip_or_deflate.decompress(body, MAX_ARCHIVE_BYTES)
