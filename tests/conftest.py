import os
from pathlib import Path

import matplotlib
import pytest

matplotlib.use("Agg")
# PyMC's samplers then need no C compiler, and no cache outside the checkout.
os.environ.setdefault("PYTENSOR_FLAGS", "cxx=")
# Most modules compile the same few models, so they share their code through the disk.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.fixture(autouse=True, scope="module")
def _release_compiled_code():
    """Each compiled function holds memory maps, and a process may hold only so many."""
    yield
    import jax

    jax.clear_caches()
