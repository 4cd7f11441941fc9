"""What a caller asks of a bundle, beyond a trusted signature."""

import re
from collections.abc import Callable, Iterable

from msgspec import Struct

from kbuild.errors import InvalidUsage, ProductMismatch
from kbuild.recipe.model import Recipe
from kbuild.resolver.verified import VerifiedUnit
from kbuild.targets.gpus import Driver, Gpu
from kbuild.trust.statement import Product

Caution = Callable[[VerifiedUnit, Gpu, Driver | None], Iterable[str]]


class Request(Struct, frozen=True, kw_only=True):
    recipe: Recipe | None = None
    units: tuple[str, ...] = ()
    # With no recipe, a unit that has one of this recipe's operators is still held to it.
    known: Recipe | None = None
    release: tuple[str, str] | None = None  # name and version
    inputs_digest: str | None = None
    gpus: tuple[Gpu, ...] = ()
    driver: Driver | None = None
    allow_jit: bool = True
    checked: bool = False  # each unit with GPU code must have run on the virtual GPU
    platforms: tuple[str, ...] = ()  # the tags of the wheel that carries it
    # What the caller knows against particular units on particular GPUs, as warnings.
    cautions: tuple[Caution, ...] = ()


def parse_release(text: str) -> tuple[str, str]:
    match = re.fullmatch(r"\s*([^=\s]+)\s*==\s*([^=\s]+)\s*", text)
    if not match:
        raise InvalidUsage(f"expected a release as NAME==VERSION, got {text!r}")
    return match[1], match[2]


def parse_digest(text: str) -> str:
    digest = text.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(r"[0-9a-f]{64}", digest):
        raise InvalidUsage(f"expected an inputs digest of 64 hexadecimal digits, got {text!r}")
    return digest


def check_pins(product: Product, request: Request) -> None:
    if request.release not in (None, (product.name, product.version)):
        raise ProductMismatch(
            "==".join(request.release or ()), f"{product.name}=={product.version}"
        )
    if request.inputs_digest not in (None, product.inputs_digest):
        raise ProductMismatch(
            f"inputs {request.inputs_digest}", f"inputs {product.inputs_digest or 'none'}"
        )
