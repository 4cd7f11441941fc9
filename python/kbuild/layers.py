"""`kbuild.load_layers`: a checkpoint's weights, packed for the kernels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kbuild.api.admit import admit
from kbuild.builder.progress import Progress
from kbuild.cli.progress import showing_progress
from kbuild.errors import InvalidUsage
from kbuild.llm.checkpoints.config import read_config
from kbuild.llm.checkpoints.describe import describe
from kbuild.llm.checkpoints.folder import read_checkpoint
from kbuild.llm.formats.integer_schemes import gptq_format
from kbuild.llm.loading.files import open_files
from kbuild.llm.loading.reader import LayerReader, PackedLayer
from kbuild.llm.loading.sources import LayerSource, layer_sources
from kbuild.locations import StrPath
from kbuild.spelling import several

if TYPE_CHECKING:
    from kbuild.llm.kernels import Kernels
    from kbuild.resolver.verified import VerifiedBundle


def load_layers(
    model: StrPath,
    *,
    tp: int = 1,
    rank: int = 0,
    put: Callable[[Any], Any] | None = None,
    kernels: "Kernels | None" = None,
    progress: bool = True,
    bundle: "StrPath | VerifiedBundle | None" = None,
    ignore_keys: str | Iterable[str] = (),
    **options: Any,
) -> Iterator[PackedLayer[Any]]:
    """Each layer of a safetensors folder for one rank, as `admit` plans it with these options.

    The call checks all headers; each step of the iterator then reads one layer. `put`, such as
    `cupy.asarray`, moves the weights to the GPU, and with `kernels` they are repacked there.
    """
    if kernels is not None and put is None:
        raise InvalidUsage("to repack with `kernels`, give `put` too, such as cupy.asarray")
    ignored = tuple(several(ignore_keys))
    report = admit(
        model, tp=tp, bundle=bundle, ignore_keys=ignored, only=("linear", "experts"), **options
    )
    if not isinstance(rank, int) or not 0 <= rank < tp:
        raise InvalidUsage(f"with tp={tp} the rank is from 0 to {tp - 1}, not {rank!r}")
    checkpoint = read_checkpoint(Path(model))
    files = open_files(checkpoint)
    config, _ = read_config(checkpoint.config, checkpoint.source)
    layers = layer_sources(checkpoint, config, describe(checkpoint, ignored), report, files)
    zeros = gptq_format(checkpoint.quantization)
    reader = LayerReader(files, report, zeros, rank, put or (lambda array: array), kernels)
    return _in_turn(reader, layers, progress)


def _in_turn(
    reader: LayerReader, layers: Sequence[LayerSource], shown: bool
) -> Iterator[PackedLayer[Any]]:
    with showing_progress() if shown else nullcontext(Progress()) as progress:
        for done, layer in enumerate(layers):
            name = "the rest" if layer.index is None else f"layer {layer.index}"
            progress.step(done, len(layers), f"reading {name}")
            yield reader.read(layer)
