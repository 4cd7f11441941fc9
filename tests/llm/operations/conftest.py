from tests.runtime.conftest import kernels, recorder, verified  # noqa: F401
