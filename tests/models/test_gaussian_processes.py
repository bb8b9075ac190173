"""What Gaussian processes need of compiled code: right gradients, and factorisations that end."""

import jax
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from robas_ppl.core import runtime
from robas_ppl.models.pymc import to_jax
from robas_ppl.models.tracing import staging

pytestmark = pytest.mark.long


@pytest.mark.parametrize("origin", [0, 1990])
@pytest.mark.parametrize("kernel", [pm.gp.cov.Matern52, pm.gp.cov.ExpQuad])
def test_the_compiled_gradient_in_the_lengthscale_is_the_finite_difference(kernel, origin):
    length, places = pt.dscalar(), origin + np.linspace(0, 8, 30)[:, None]
    with runtime.numerics():
        function = to_jax.Function([length], [kernel(1, length)(places).sum()])

        def total(at):
            return function([at])[0]

        difference = (total(2.051) - total(2.049)) / 0.002
        assert jax.jit(jax.grad(total))(2.05) == pytest.approx(float(difference), rel=1e-4)


def test_factorisations_are_mapped_one_at_a_time_and_agree_with_numpy():
    """Several batched ones at once can leave XLA's threads all waiting for each other."""
    scales, matrix = np.linspace(1, 2, 7), np.eye(4) + 0.5
    with runtime.numerics():
        staged = staging.stage(lambda scale: jax.numpy.linalg.cholesky(scale * matrix), scales[0])
        assert "[7,4,4] = cholesky" not in str(jax.make_jaxpr(staging._each)(staged, scales))
        factors = staging.map_rows(staged, 7, scales)
    assert factors == pytest.approx(np.linalg.cholesky(scales[:, None, None] * matrix))
