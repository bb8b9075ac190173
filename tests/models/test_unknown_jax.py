"""On a JAX that has not been tested, the rewrites are tried, and kept only if they work."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import robas_ppl as rp
from robas_ppl.models.tracing import identity, interpreter, noise, samplers, staging, trials
from robas_ppl.models.tracing.staging import is_traced, stage

KEY = np.array([5, 6], np.uint32)


@pytest.fixture(autouse=True)
def _unknown_jax(monkeypatch):
    monkeypatch.setattr(jax, "__version_info__", (9, 0, 0))
    caches = staging._tried_rewrite, staging._first_seen, identity.operations
    for cache in caches:
        cache.cache_clear()
    with jax.enable_x64(True):
        yield
    for cache in caches:
        cache.cache_clear()


def scaled(data):
    return stage(lambda x: jnp.sin(x * data), 1.0)


def counts(key):
    return jax.random.poisson(samplers.typed(key), 30.0, (5000,))


def test_rewrites_that_work_are_kept_without_a_word():
    first, second = scaled(np.ones(2)), scaled(np.array([2.0, 3.0]))
    assert first.func is second.func
    assert np.asarray(second(0.5)) == pytest.approx(np.sin([1, 1.5]))
    assert "random_bits" not in str(jax.make_jaxpr(stage(counts, KEY))(KEY))


@pytest.mark.parametrize(
    ("module", "name", "broken", "cause"),
    [
        (interpreter, "apply", None, "TypeError"),
        (identity, "_identity", lambda value: None, "two functions were taken for one"),
        (identity, "_has_users_rule", lambda equation: True, "not recognised"),
        (staging, "_JUMPS", staging._LAPACK, "jump was not seen"),
    ],
)
def test_traces_that_are_misread_are_not_reused(module, name, broken, cause, monkeypatch):
    monkeypatch.setattr(module, name, broken)
    with pytest.warns(rp.RobasWarning, match=f"cannot reuse compiled code.*{cause}.*jax>=0"):
        staged = scaled(np.array([2.0, 3.0]))
    assert not is_traced(staged)
    assert np.asarray(staged(0.5)) == pytest.approx(np.sin([1, 1.5]))


@pytest.mark.parametrize(
    ("module", "name", "broken", "cause"),
    [
        (noise, "_takes_a_key", lambda equation: False, "were not replaced"),
        (samplers, "poisson", lambda key, rate: rate, "poisson changed"),
    ],
)
def test_samplers_that_fail_give_way_to_jax_and_reuse_stays(
    module, name, broken, cause, monkeypatch
):
    monkeypatch.setattr(module, name, broken)
    with pytest.warns(rp.RobasWarning, match=f"quick samplers.*{cause}"):
        staged = stage(counts, KEY)
    assert scaled(np.ones(2)).func is scaled(np.zeros(2)).func
    drawn = np.asarray(staged(KEY))
    assert np.array_equal(drawn, counts(KEY))
    assert drawn.std() == pytest.approx(stats.poisson(30).std(), rel=0.05)


def test_an_operation_that_the_trials_lack_slows_only_its_own_function(monkeypatch):
    apply = interpreter.apply

    def without_tanh(equation, inputs):
        if equation.primitive.name == "tanh":
            raise NotImplementedError("tanh")
        return apply(equation, inputs)

    monkeypatch.setattr(trials, "sampling", lambda stage: None)
    monkeypatch.setattr(interpreter, "apply", without_tanh)
    with pytest.warns(rp.RobasWarning, match="cannot reuse compiled code.*tanh"):
        assert float(stage(jnp.tanh, 1.0)(0.5)) == pytest.approx(np.tanh(0.5))
    assert is_traced(scaled(np.ones(2)))
    with pytest.raises(ZeroDivisionError):  # the function's own fault is not JAX's
        stage(lambda x: 1 / 0, 1.0)
