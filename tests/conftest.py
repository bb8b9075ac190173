import os

import matplotlib
import pytest

matplotlib.use("Agg")
# PyMC's samplers then need no C compiler, and no cache outside the checkout.
os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Each compiled function holds memory maps, and a process may hold only so many."""
    yield
    import jax

    jax.clear_caches()
