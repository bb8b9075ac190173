"""The bootstrap's gradients come in chunks that are small in memory."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from helpers import NEWSVENDOR

import robas_ppl as rp
from robas_ppl.posteriors.npl_mmd import objective

# glibc maps a larger block afresh whenever it is asked for, and each page of it then faults.
LARGEST_REUSED_BLOCK = 32 * 2**20


class Measured(BaseException):
    """Ends the fit at its first gradient."""


def products(y):
    mu = numpyro.sample("mu", dist.Normal(0, 100).expand(y.shape[1:]).to_event())
    with numpyro.plate("row", len(y)):
        numpyro.sample("y", dist.Normal(mu, 5).to_event(), obs=y)


@pytest.mark.long
def test_the_scratch_memory_of_a_wide_model_can_be_reused(monkeypatch):
    gradients = jax.jit(objective.gradients, static_argnums=0)

    def measure(*arguments):
        raise Measured(gradients.lower(*arguments).compile().memory_analysis().temp_size_in_bytes)

    monkeypatch.setattr(objective, "gradients", measure)
    model = rp.robust_decision(products, cost=NEWSVENDOR, posterior=rp.NPLMMD(), progress=False)
    with pytest.raises(Measured) as measured:
        model.fit(np.random.default_rng(0).normal(25, 5, (260, 100)))
    assert 0 < measured.value.args[0] < LARGEST_REUSED_BLOCK / 2
