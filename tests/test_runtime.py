import pytest
from threadpoolctl import threadpool_limits

from robas_ppl import runtime


def threads():
    return {pool["num_threads"] for pool in runtime._blas().info()}


@pytest.mark.skipif(not threads(), reason="this BLAS does not report its threads")
@pytest.mark.parametrize("allowed", [1, 2])
def test_only_a_large_product_gets_the_callers_threads(allowed):
    with threadpool_limits(allowed, "blas"):
        with runtime.numerics(), runtime.numerics():
            with runtime.threads_for(1e6):
                assert threads() == {1}
            with runtime.threads_for(1e11):
                assert threads() == {allowed}
            assert threads() == {1}
        assert threads() == {allowed}
