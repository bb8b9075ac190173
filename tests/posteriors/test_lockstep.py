"""Fits that take their steps side by side, against closed forms and against each one alone."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from robas_ppl.core import calls, runtime
from robas_ppl.models.tracing.staging import Staged
from robas_ppl.posteriors import lockstep
from robas_ppl.posteriors.lockstep import Asked, Function

RNG = np.random.default_rng(0)


def poisson(y, point):
    return (jnp.exp(point[0]) - y * point[0]).sum()


def log_mean(y):
    """By Newton's method, in a number of steps that depends on the data."""
    function, at = Function(Staged(poisson, jax.device_put(y)), 1), 0.0
    while True:
        (_, slope), (_, further) = yield Asked(function, np.array([[at], [at + 1e-6]]))
        if abs(slope) < 1e-9 * y.sum():
            return at
        at -= np.clip(1e-6 * slope / (further - slope), -1, 1)


def at_once(value):
    yield from ()
    return value


def test_each_gets_its_own_answer_to_the_last_digit_in_few_calls(monkeypatch):
    series = [RNG.poisson(RNG.uniform(1, 300), RNG.choice([5, 9])) + 1.0 for _ in range(40)]
    answered, answers = [], lockstep._answers
    with runtime.numerics():
        alone = [lockstep.alone(log_mean(y)) for y in series]
    monkeypatch.setattr(lockstep, "_answers", lambda a: answered.append(len(a)) or answers(a))
    fits = [log_mean(y) for y in series]
    fits.insert(3, at_once("no gradient"))
    found = list(lockstep.together(fits))
    assert found.pop(3) == "no gradient" and found == alone
    assert found == pytest.approx([np.log(y.mean()) for y in series], abs=1e-8)
    assert np.mean(answered) > 4


def test_a_fit_that_needs_no_gradient_is_handed_on_before_the_next_one_starts():
    started = []
    fits = (started.append(number) or at_once(number) for number in range(3))
    assert next(lockstep.together(fits)) == 0 and started == [0]


def test_an_error_in_a_call_reaches_only_the_fits_in_it():
    def broken(y, point):
        raise NotImplementedError("no derivative")

    def failing():
        try:
            yield Asked(Function(Staged(broken, np.ones(3)), 1), np.zeros((1, 1)))
        except NotImplementedError as error:
            return str(error)

    found = list(lockstep.together([failing(), log_mean(np.ones(3))]))
    assert found == ["no derivative", 0.0]


def spending(amount):
    with calls.counting(100, None, False):
        calls.record(amount)
        yield from log_mean(np.ones(3))
        return calls.made()


def test_each_fit_has_a_budget_of_its_own():
    assert list(lockstep.together([spending(3), spending(5)])) == [3, 5]
    assert calls.made() == 0


def test_ctrl_c_closes_the_fits_that_are_under_way(monkeypatch):
    def interrupted(asked):
        raise KeyboardInterrupt

    monkeypatch.setattr(lockstep, "_answers", interrupted)
    fits = [spending(3), spending(5)]
    with pytest.raises(KeyboardInterrupt):
        list(lockstep.together(fits))
    assert [each.gi_frame for each in fits] == [None, None]
