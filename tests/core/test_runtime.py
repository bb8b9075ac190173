import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import robas_ppl as rp
from robas_ppl.core import quiet, runtime


def threads():
    return max((pool["num_threads"] for pool in runtime._blas().info()), default=0)


@pytest.mark.skipif(not threads(), reason="this BLAS does not report its threads")
@pytest.mark.parametrize("allowed", [1, 2])
def test_only_a_large_product_gets_the_callers_threads(allowed):
    with threadpool_limits(allowed, "blas"):
        with runtime.numerics(), runtime.numerics():
            with runtime.threads_for(1e6):
                assert threads() == 1
            with runtime.threads_for(1e11):
                assert threads() == allowed
            assert threads() == 1
        assert threads() == allowed


@pytest.mark.filterwarnings("error")
@pytest.mark.skipif(len(runtime._blas()) < 2, reason="only one BLAS is loaded")
def test_libraries_with_unequal_threads_are_restored_without_a_warning():
    last = runtime._blas().select(filepath=runtime._blas().info()[-1]["filepath"])
    with threadpool_limits(2, "blas"), last.limit(limits=1):
        before = runtime._blas().info()
        with runtime.numerics():
            assert threads() == 1
        assert runtime._blas().info() == before


def test_solve_does_not_wait_for_a_fit_in_another_thread():
    with runtime.modelling(), ThreadPoolExecutor(1) as pool:
        result = pool.submit(rp.solve, rp.Newsvendor(1, 1), [1, 2, 9], rp.Nominal()).result(60)
        assert threads() <= 1
    assert result["decision"]["x"] == 2


def test_overlapping_quiet_blocks_silence_their_own_threads_and_leave_no_filter():
    """The first block to open is the first to close: the order that `catch_warnings` gets wrong."""
    entered, release = threading.Event(), threading.Event()

    def outlast():
        with quiet.ignoring():
            entered.set()
            release.wait(30)
            warnings.warn("the other thread's", stacklevel=1)

    with warnings.catch_warnings(record=True, action="always") as seen:
        before = list(warnings.filters)
        with ThreadPoolExecutor(1) as pool:
            with quiet.ignoring(FutureWarning):
                other = pool.submit(outlast)
                entered.wait(30)
                warnings.warn("dropped", FutureWarning, stacklevel=1)
                warnings.warn("another kind", stacklevel=1)
            warnings.warn("afterwards", FutureWarning, stacklevel=1)
            release.set()
            other.result()
        assert warnings.filters == before
    assert [str(each.message) for each in seen] == ["another kind", "afterwards"]


def test_concurrent_solves_give_the_serial_answers_and_keep_the_filters():
    demand = np.random.default_rng(0).normal(20, 5, (20, 2))
    # cvxpy warns, at each solve, that it approximates this power.
    power = rp.ConvexCost(lambda x, xi: cp.power(cp.abs(x[0] - xi[:, 0]), 1.37), 1)
    integer = rp.Newsvendor(3, 8, integer=True, constraints=lambda x: [cp.sum(x) <= 41])
    jobs = [
        (power, rp.Nominal()),
        (integer, rp.KL(0.1)),
        (rp.Newsvendor(3, 8), rp.Wasserstein(1.0, 2, 2)),
        (rp.Newsvendor(3, 8), rp.MMD(0.05)),
        (rp.JaxCost(lambda x, xi: jnp.abs(x - xi).sum(axis=1), np.zeros(2)), rp.KL(0.1)),
    ]

    def solve(job):
        decision = rp.solve(job[0], demand, job[1])["decision"]
        return decision["x"].values.tolist(), decision["worst_case_cost"].item()

    serial = [solve(job) for job in jobs]
    with warnings.catch_warnings(record=True, action="always") as seen:
        before = list(warnings.filters)
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(solve, 2 * jobs)) == 2 * serial
        assert warnings.filters == before
    assert not seen


def test_importing_the_package_loads_no_slow_library():
    program = "import sys, robas_ppl; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "robas_ppl" in loaded
    assert not {"bambi", "cvxpy", "matplotlib", "pymc"} & set(loaded)
