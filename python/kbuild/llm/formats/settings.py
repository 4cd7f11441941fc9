"""Typed records from the JSON objects of a model's settings files."""

from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from kbuild.errors import UnreadableInput
from kbuild.llm.formats.weights import MAX_EXTENT

Json = Mapping[str, Any]
Size = Annotated[int, msgspec.Meta(ge=1, le=MAX_EXTENT)]
Count = Annotated[int, msgspec.Meta(ge=0, le=MAX_EXTENT)]
Bits = Annotated[int, msgspec.Meta(ge=1, le=32)]

# Where a config may hold its quantisation settings. The first wins.
SETTINGS_KEYS = ("quantization_config", "compression_config", "quantization")
# Where a multimodal model keeps the config of its language model.
TEXT_KEYS = ("text_config", "llm_config", "language_config")

_Record = TypeVar("_Record")


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def without_nulls(settings: Json) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def parse(settings: Json, record: type[_Record], source: str) -> _Record:
    """A null counts as absent, and a number in quotes as that number."""
    try:
        return msgspec.convert(without_nulls(settings), record, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UnreadableInput(source, str(error)) from error
