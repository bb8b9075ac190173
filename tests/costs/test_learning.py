import cvxpy as cp
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import DEMAND, NEWSVENDOR, get

import robas_ppl as rp


def newsvendor(x, xi):
    return jnp.maximum(3 * (x - xi), 8 * (xi - x)).sum(axis=1)


def labelled(seed=0, rows=80):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(rows, 3))
    return features, np.sign(features @ [1.5, -1, 0.2] + rng.logistic(size=rows))


SETS = {
    "nominal": lambda unit: rp.Nominal(),
    "kl": lambda unit: rp.KL(0.1),
    "mmd": lambda unit: rp.MMD(0.05),
    "wasserstein": lambda unit: rp.Wasserstein(9 * unit**2, 2, 2),
    "sinkhorn": lambda unit: rp.Sinkhorn(9 * unit**2, scale=2 * unit, epsilon=unit),
}


@pytest.mark.parametrize("unit", [1e-3, 1e4])
@pytest.mark.parametrize("name", SETS)
def test_the_gradient_solver_agrees_with_the_conic_one(name, unit):
    demand, ambiguity = DEMAND[:60].reshape(30, 2) * unit, SETS[name](unit)
    exact = rp.solve(NEWSVENDOR, demand, ambiguity)
    found = rp.solve(rp.JaxCost(newsvendor, np.zeros(2)), demand, ambiguity)
    assert get(found, "worst_case_cost") == pytest.approx(get(exact, "worst_case_cost"), rel=0.01)
    assert get(found, "converged")


def test_a_projection_and_a_pytree():
    def project(x):
        return {"a": jnp.clip(x["a"], 0, 10), "b": x["b"]}

    cost = rp.JaxCost(
        lambda x, xi: newsvendor(jnp.append(x["a"], x["b"]), xi),
        {"a": 0.0, "b": np.zeros(1)},
        project,
    )
    demand = DEMAND[:60].reshape(30, 2)
    found = rp.solve(cost, demand, rp.KL(0.1))
    exact = rp.solve(rp.Newsvendor(3, 8, constraints=lambda x: [x[0] <= 10]), demand, rp.KL(0.1))
    assert get(found, "worst_case_cost") == pytest.approx(get(exact, "worst_case_cost"), rel=0.01)
    assert cost.unflatten(found["decision"]["x"])["a"] == pytest.approx(10)


@pytest.mark.parametrize("kind", ["logistic", "hinge", "own logistic"])
def test_classifiers_equal_their_norm_regularised_form(kind):
    features, labels = labelled()
    x = cp.Variable(3)
    margin = cp.multiply(labels, features @ x)
    loss = cp.pos(1 - margin) if kind == "hinge" else cp.logistic(-margin)
    value = cp.Problem(cp.Minimize(cp.mean(loss) + 0.1 * cp.norm_inf(x))).solve(solver="CLARABEL")
    own = rp.JaxCost(lambda x, xi: jnp.logaddexp(0, -xi[:, -1] * (xi[:, :-1] @ x)), np.zeros(3))
    cost = {"logistic": rp.Logistic(), "hinge": rp.Hinge()}.get(kind, own)
    ball = rp.Wasserstein(0.1, categorical=[3], flip_cost=np.inf)
    result = rp.solve(cost, np.c_[features, labels], ball)
    assert get(result, "worst_case_cost") == pytest.approx(value, rel=0.01 if cost is own else 1e-5)


def test_label_flips_agree_between_the_exact_program_and_the_search():
    features, labels = labelled(1)
    own = rp.JaxCost(lambda x, xi: jnp.logaddexp(0, -xi[:, -1] * (xi[:, :-1] @ x)), np.zeros(3))
    ball = rp.Wasserstein(0.05, categorical=[3], flip_cost=0.8)
    exact = rp.solve(rp.Logistic(), np.c_[features, labels > 0], ball)
    searched = rp.solve(own, np.c_[features, labels], ball)
    assert get(searched, "worst_case_cost") == pytest.approx(
        get(exact, "worst_case_cost"), rel=0.01
    )


def test_least_squares_equals_the_square_root_form():
    features, _ = labelled()
    target = features @ [1, 2, 0] + np.random.default_rng(1).normal(size=80)
    x = cp.Variable(3)
    root = cp.norm(features @ x - target) / np.sqrt(80) + 0.2 * cp.norm(cp.hstack([x, [1]]))
    value = cp.Problem(cp.Minimize(root)).solve(solver="CLARABEL") ** 2
    result = rp.solve(rp.LeastSquares(), np.c_[features, target], rp.Wasserstein(0.04, 2, 2))
    assert get(result, "worst_case_cost") == pytest.approx(value, rel=0.01)


def test_k_means_finds_the_clusters_and_its_closed_form():
    rng = np.random.default_rng(0)
    centres = np.array([[0.0, 0.0], [20.0, 5.0]])
    points = np.repeat(centres, 30, axis=0) + rng.normal(size=(60, 2))
    result = rp.solve(rp.KMeans(2), points, rp.Wasserstein(0.09, 2, 2))
    x = get(result, "x")
    assert x[np.argsort(x[:, 0])] == pytest.approx(centres, abs=0.5)
    expected = (np.sqrt(get(result, "nominal_cost")) + 0.3) ** 2
    assert get(result, "worst_case_cost") == pytest.approx(expected, rel=0.01)


def test_bad_jax_costs_are_refused():
    with pytest.raises(rp.SettingError, match="shape"):
        rp.solve(rp.JaxCost(lambda x, xi: (x - xi) ** 2, 0.0), DEMAND, rp.KL(0.1))
    with pytest.raises(rp.SettingError, match="not finite"):
        rp.solve(rp.JaxCost(lambda x, xi: jnp.log(x - xi[:, 0]), 0.0), DEMAND, rp.KL(0.1))
    with pytest.raises(rp.DataError, match="labels"):
        rp.solve(rp.Logistic(), DEMAND.reshape(-1, 3), rp.KL(0.1))
