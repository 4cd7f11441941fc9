"""kbuild.load: link a verified bundle into this process."""

import functools
import threading

from kbuild.api.verify import verify
from kbuild.llm.kernels import Kernels
from kbuild.resolver.verified import VerifiedBundle

_loading_installed = threading.Lock()


def load(verified: VerifiedBundle | None = None) -> Kernels:
    """Link a bundle, once it is known to run with this machine's driver and glibc, on some GPU.

    A verified bundle loads once. With no argument, the installed package's bundle is verified and
    linked, and later calls return the same object. A machine with no driver can still link.
    An operation on a GPU that the bundle does not serve raises `UnsupportedTarget`.
    """
    if verified is not None:
        return Kernels(verified)
    with _loading_installed:
        return _installed()


@functools.cache
def _installed() -> Kernels:
    return Kernels(verify())
