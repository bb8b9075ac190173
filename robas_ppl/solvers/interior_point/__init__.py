"""A dense primal-dual interior-point method for piecewise-affine costs.

It finds the decision `x` with the least worst-case cost `max over q of q @ cost(x)`, where `q`
weights a fixed list of outcomes, the *points*, and ranges over a convex set. A general solver sees
thousands of variables in that problem. Here all those that belong to one point are eliminated from
each Newton step, which leaves a dense system the size of `x` plus the set's own multipliers.

Read the files in this order.

1. `cones`: slacks, multipliers and the barrier parameter, which the rest is written in.
2. `weight_set`: what the method asks of the set of weights `q`.
3. `problem`: the problem, its optimality (KKT) conditions, and a starting point.
4. `newton`: a Newton step on those conditions, reduced to the dense system.
5. `central_path`: the iteration, a predictor and a corrector at a time.
6. `solve`: `minimise` and `maximise`, which the other layers call.
7. `feature_ball` and `entropy_ball`: the sets behind MMD and KL. Each derives its own equations.

In the derivations, `dv` is the step in an unknown `v`, `G'` is a transpose, `@` is an inner or
matrix product, and a vector beside another multiplies it entry by entry. An *iterate* holds a value
for every unknown. A *residual* is the amount by which it misses an equation.

Nothing here is trusted: a failure returns None, so that the caller can turn to a conic solver, and
the caller checks every answer against a worst case of its own.

Sources
-------
S. Mehrotra, "On the implementation of a primal-dual interior point method", SIAM Journal on
Optimization, 1992: the predictor, the corrector and the rule for the barrier parameter.

Yu. Nesterov and M. Todd, "Self-scaled barriers and interior-point methods for convex programming",
Mathematics of Operations Research, 1997: the scaling of the second-order cone.

L. Vandenberghe, "The CVXOPT linear and quadratic cone program solvers", 2010: that scaling as
formulas.
"""
