"""The package index that the user's pip is configured for.

The files are read here because pip itself cannot be run from inside `pip wheel`'s isolation.
"""

import configparser
import os
import ssl
import sys
from pathlib import Path

import platformdirs

from kbuild.errors import InvalidUsage, UnreadableInput
from kbuild.locations import expand_home


def read_pip_settings() -> dict[str, str]:
    """pip's options by their long names, the later source winning as it does in pip."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}, "download": {}}
    for path in _config_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:
            # The parser's own message quotes the line, which may hold a password.
            raise UnreadableInput(str(path), f"pip's settings: {type(error).__name__}") from None
        for name in sections.keys() & parser.sections():
            sections[name] |= {_option(key): value for key, value in parser[name].items()}
    environment = {
        _option(key[4:]): value for key, value in os.environ.items() if key[:4] == "PIP_"
    }
    sources = (*sections.values(), environment)
    return {option: value for source in sources for option, value in source.items() if value}


def number(settings: dict[str, str], option: str, default: float) -> float:
    text = settings.get(option, str(default)).strip()
    if not text.replace(".", "", 1).isdecimal():
        raise InvalidUsage(f"pip's setting `{option}` must be a number, not {text!r}")
    return float(text)


def tls_context(settings: dict[str, str]) -> ssl.SSLContext:
    """Trusts what pip does: the system's authorities, its own `cert`, and that of requests."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()

    def trust(path: Path) -> None:
        context.load_verify_locations(*((None, path) if path.is_dir() else (path,)))

    variable = "REQUESTS_CA_BUNDLE" if os.environ.get("REQUESTS_CA_BUNDLE") else "CURL_CA_BUNDLE"
    for origin, name, load in (
        ("pip's `cert`", settings.get("cert"), trust),
        (variable, os.environ.get(variable), trust),
        ("pip's `client-cert`", settings.get("client-cert"), context.load_cert_chain),
    ):
        try:
            if name:
                load(expand_home(name))
        except OSError as error:
            cause = "no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise UnreadableInput(str(name), f"{origin} names it: {cause}") from None
    return context


def _config_files() -> list[Path]:
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    system = platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep)
    user = [str(Path.home() / ".pip"), platformdirs.user_config_dir("pip")]
    folders = [*system, "/etc", *([] if chosen and Path(chosen).exists() else user), sys.prefix]
    return [*(Path(folder, "pip.conf") for folder in folders), *([Path(chosen)] if chosen else [])]


def _option(key: str) -> str:
    name = key.lower().replace("_", "-").removeprefix("--")
    return "timeout" if name == "default-timeout" else name
