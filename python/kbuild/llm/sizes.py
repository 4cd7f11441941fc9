"""The buffers that an operation needs from its caller."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

Tensor = TypeVar("Tensor")


class Sizes(NamedTuple):
    """The least number of elements in each of two flat tensors. Larger ones do as well."""

    workspace: int  # int32: zeroed once, and left zeroed by every call
    scratch: int  # float32, with any content

    def allocate(self, put: Callable[[Any], Tensor]) -> tuple[Tensor, Tensor]:
        """The workspace and the scratch, made on the device by `put`, such as `cupy.asarray`."""
        return put(np.zeros(self.workspace, np.int32)), put(np.zeros(self.scratch, np.float32))
