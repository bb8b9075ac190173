from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

import robas_ppl as rp
from robas_ppl.core import runtime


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
