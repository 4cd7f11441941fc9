"""Fetches a pin's archive. Nothing in it is run, and it is returned only if its digest holds."""

import hashlib
import logging
import ssl

import unearth
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from kbuild.builder.sources.archive import MAX_ARCHIVE_BYTES, Archive
from kbuild.builder.sources.pip_settings import read_pip_settings
from kbuild.errors import SourceUnavailable
from kbuild.recipe.model import Pin

_OFFLINE = (
    "to build offline, run `kbuild vendor DIR` where it can be reached, then pass --sources DIR"
)

# unearth logs each index that lacks the package; the error below says what matters.
logging.getLogger("unearth").addHandler(logging.NullHandler())


def download(name: str, pin: Pin) -> Archive:
    settings = read_pip_settings()
    try:
        with _client(settings) as client:
            link = unearth.Link(pin.url) if pin.url else _find_sdist(name, pin, settings, client)
            archive = Archive(link.filename, _fetch(name, link, client))
    except SourceUnavailable:
        raise
    except Exception as error:  # of whichever HTTP library this unearth uses
        # Only the kind: the text may hold an index's address with its password.
        raise SourceUnavailable(
            name, f"the download failed ({type(error).__name__}); {_OFFLINE}"
        ) from None
    if (actual := hashlib.sha256(archive.data).hexdigest()) != pin.sha256.lower():
        reason = f"{archive.filename} has the sha256 {actual}, but the recipe pins {pin.sha256}"
        raise SourceUnavailable(name, reason)
    return archive


def _client(settings: dict[str, str]) -> PyPIClient:
    tls = ssl.create_default_context(cafile=settings.get("cert"))
    if "client-cert" in settings:
        tls.load_cert_chain(settings["client-cert"])
    return PyPIClient(
        trusted_hosts=settings.get("trusted-host", "").split(),
        verify=tls,
        proxy=settings.get("proxy"),
        timeout=float(settings.get("timeout", 15)),
        follow_redirects=True,
    )


def _find_sdist(name: str, pin: Pin, settings: dict[str, str], client: PyPIClient) -> unearth.Link:
    # With no index named, the finder starts from the default one, as pip does.
    finder = unearth.PackageFinder(
        client,  # type: ignore[arg-type]  # unearth's own client misses its own protocol
        index_urls=settings.get("index-url", "").split(),
        no_binary=[":all:"],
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
    wanted = f"{pin.package}=={pin.version}"
    links = [package.link for package in finder.find_matches(wanted, allow_yanked=True)]
    if not links:
        reason = f"pip's index cannot be reached, or has no source distribution of {wanted}"
        raise SourceUnavailable(name, f"{reason}; {_OFFLINE}")
    pinned = [
        link for link in links if pin.sha256.lower() in (link.hash_option or {}).get("sha256", ())
    ]
    return (pinned or links)[0]


def _fetch(name: str, link: unearth.Link, client: PyPIClient) -> bytes:
    data = bytearray()
    with client.get_stream(link.normalized, headers={"Accept-Encoding": "identity"}) as response:
        if response.status_code != 200:
            reason = f"the server answered {response.status_code} for {link.filename}; {_OFFLINE}"
            raise SourceUnavailable(name, reason)
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) > MAX_ARCHIVE_BYTES:
                raise SourceUnavailable(
                    name, f"an archive may have at most {MAX_ARCHIVE_BYTES} bytes"
                )
    return bytes(data)
