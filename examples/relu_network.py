"""A small ReLU network, trained against a Wasserstein ball around its training rows."""

import jax
import jax.numpy as jnp
import numpy as np

import robas_ppl as rp


def predict(net, features):
    return jax.nn.relu(features @ net["hidden"] + net["bias"]) @ net["output"]


def loss(net, rows):
    return jnp.abs(predict(net, rows[:, :-1]) - rows[:, -1])


rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, (80, 1))
rows = np.c_[x, np.abs(x[:, 0]) + rng.normal(0, 0.1, 80)]

start = {"hidden": rng.normal(size=(1, 8)), "bias": np.zeros(8), "output": rng.normal(size=8) / 8}
cost = rp.JaxCost(loss, start)
result = rp.solve(cost, rows, rp.Wasserstein(0.01, norm=2, power=2))
print(rp.summary(result)[["nominal_cost", "worst_case_cost", "method"]])

net = cost.unflatten(result["decision"]["x"])
print("|x| at -1, 0 and 1:", predict(net, np.array([[-1.0], [0.0], [1.0]])))
