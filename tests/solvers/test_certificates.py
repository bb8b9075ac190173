"""What a result claims of its decision is true, or it claims nothing."""

import itertools
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import pytest
from helpers import DEMAND, NEWSVENDOR, get, newsvendor_cost, newsvendor_in_cvxpy, quiet

import robas_ppl as rp
from robas_ppl.ambiguity import kl
from robas_ppl.ambiguity.mmd import program as mmd
from robas_ppl.solvers import conic, cutting
from robas_ppl.solvers.solution import Solution

SETS = ["nominal", "kl", "mmd", "wasserstein", "wasserstein in a box"]
TOP = 6


@dataclass(frozen=True)
class Case:
    """A small newsvendor on `[0, TOP]`. The package sees `offset + unit * demand`, and costs
    times `money`; the brute force sees neither."""

    name: str
    demand: np.ndarray
    holding: np.ndarray
    backorder: np.ndarray
    radius: float
    own: bool
    level: float | None
    weight: float
    integer: bool
    budget: float | None
    offset: float
    unit: float
    money: float

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng(seed)
        name, size, integer = SETS[seed % len(SETS)], rng.integers(1, 3), bool(rng.integers(2))
        unit = 1.0 if integer else rng.choice([1e-4, 1, 1e5])
        return cls(
            name,
            demand=rng.uniform(0, TOP, (rng.integers(2, 9), size)).round(rng.choice([0, 3])),
            holding=rng.choice([1.0, 3.0], size),
            backorder=rng.choice([2.0, 8.0, 99.0], size),
            radius=rng.choice({"kl": [0.01, 0.3, 5], "mmd": [0.02, 0.3]}.get(name, [0.05, 1])),
            own=bool(rng.integers(2)) and not name.startswith("wasserstein"),
            level=rng.choice([None, None, 0.5, 0.95, 0.999]),
            weight=rng.choice([0.4, 1.0]),
            integer=integer,
            budget=rng.choice([None, size * rng.uniform(1, 4)]),
            offset=unit * rng.choice([0, 1e3, 1e7]),
            unit=unit,
            money=rng.choice([1e-5, 1, 1e4]),
        )

    @property
    def size(self):
        return self.demand.shape[1]

    @property
    def corners(self):
        return np.array(list(itertools.product([0.0, TOP], repeat=self.size)))

    def solve(self):
        """The decision, the worst-case cost and the gap, in the units of the brute force."""
        offset, unit = self.offset, self.unit
        holding, backorder = (self.money / unit * rate for rate in (self.holding, self.backorder))

        def limits(x):
            made = [x >= offset]
            if self.budget is not None:
                made.append(cp.sum(x) <= self.size * offset + unit * self.budget)
            return made

        def fn(x, xi):
            return sum(
                cp.maximum(holding[j] * (x[j] - xi[:, j]), backorder[j] * (xi[:, j] - x[j]))
                for j in range(self.size)
            )

        if self.own:
            cost = rp.ConvexCost(fn, self.size, limits, self.integer)
        else:
            cost = rp.Newsvendor(holding, backorder, self.integer, self.budget and limits)
        if self.level:
            cost = rp.CVaR(cost, self.level, self.weight)
        ball = {
            "nominal": rp.Nominal(),
            "kl": rp.KL(self.radius),
            "mmd": rp.MMD(self.radius, lengthscale=2 * unit, support=offset + unit * self.corners),
            "wasserstein": rp.Wasserstein(self.radius * unit),
            "wasserstein in a box": rp.Wasserstein(
                self.radius * unit, support=rp.Box(offset, offset + unit * TOP)
            ),
        }[self.name]
        with quiet():
            result = rp.solve(cost, offset + unit * self.demand, ball)
        assert get(result, "converged") and not result["decision"].attrs["approximate"]
        x = (np.ravel(get(result, "x")) - offset) / unit
        return x, get(result, "worst_case_cost") / self.money, get(result, "gap") / self.money

    def costs(self, x, points):
        return np.maximum(self.holding * (x - points), self.backorder * (points - x)).sum(axis=1)

    def risk(self, costs, threshold):
        if not self.level:
            return costs
        tail = threshold + np.maximum(costs - threshold, 0) / (1 - self.level)
        return (1 - self.weight) * costs + self.weight * tail

    def worst_case(self):
        """The worst case as a function of the decision, from the primal problem where it is one."""
        count = len(self.demand)
        if self.name in ("nominal", "wasserstein"):
            return self._closed_form
        if self.name == "kl":
            points, q = self.demand, cp.Variable(count, nonneg=True)
            inside = [cp.sum(q) == 1, cp.sum(cp.rel_entr(q, 1 / count)) <= self.radius]
        elif self.name == "mmd":
            points = np.vstack([self.demand, self.corners])
            values, vectors = np.linalg.eigh(np.exp(-((points[:, None] - points) ** 2).sum(-1) / 8))
            root = (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-13]
            q = cp.Variable(len(points), nonneg=True)
            centre = (np.arange(len(points)) < count) / count
            inside = [cp.sum(q) == 1, cp.norm(root.T @ (q - centre)) <= self.radius]
        else:
            points = np.array(list(itertools.product(*[{0, TOP, *c} for c in self.demand.T])))
            plan = cp.Variable((count, len(points)), nonneg=True)
            spent = cp.sum(cp.multiply(plan, np.abs(self.demand[:, None] - points).sum(axis=-1)))
            q, inside = cp.sum(plan, axis=0), [cp.sum(plan, 1) == 1 / count, spent <= self.radius]
        weights, costs = q, cp.Parameter(len(points))
        if self.level:
            tail = cp.Variable(len(points), nonneg=True)
            inside += [cp.sum(tail) == 1, (1 - self.level) * tail <= q]
            weights = (1 - self.weight) * q + self.weight * tail
        problem = cp.Problem(cp.Maximize(costs @ weights), inside)

        def worst(x):
            costs.value = self.costs(x, points)
            return problem.solve(solver="HIGHS" if problem.is_lp() else "CLARABEL")

        return worst

    def _closed_form(self, x):
        costs = self.costs(x, self.demand)
        value = min(self.risk(costs, threshold).mean() for threshold in costs)
        if self.name == "wasserstein":
            steepest = max(*self.holding, *self.backorder)
            value += self.radius * steepest * self.risk(np.ones(1), 0)[0]
        return value

    def rivals(self, x):
        """Every whole decision, or a coarse grid with steps of several sizes around `x`."""
        grid = np.arange(0, TOP + 1, 1 if self.integer or self.size == 1 else 3)
        found = np.array(list(itertools.product(grid, repeat=self.size)), float)
        if not self.integer:
            steps = np.array(list(itertools.product([-1, 0, 1], repeat=self.size)))
            found = np.vstack([found, x + 0.02 * steps, x + 0.4 * steps])
        return found[(found >= 0).all(axis=1) & (found.sum(axis=1) <= (self.budget or np.inf))]


def check(case):
    x, value, gap = case.solve()
    worst = case.worst_case()
    slack = 1e-4 * max(value, 1)
    assert x.min() >= -1e-5 and x.sum() <= (case.budget or np.inf) + 1e-5
    assert not case.integer or (x == np.round(x)).all()
    assert gap <= 2e-3 * value + slack
    assert value - gap - slack <= worst(x) <= value + slack
    assert value - gap - slack <= min(map(worst, case.rivals(x)))


@pytest.mark.parametrize("seed", range(30))
def test_the_bounds_hold_against_brute_force(seed):
    check(Case.drawn(seed))


def tail_mean(costs, count):
    return np.sort(costs)[-count:].mean()


@pytest.mark.parametrize(("seed", "radius"), [(1, 0.1), (2, 0.5), (5, 1.0), (7, 2.0)])
def test_whole_units_under_cvar_and_an_open_transport_ball(seed, radius):
    demand = np.random.default_rng(seed).poisson(20, 100).astype(float)
    cost = rp.CVaR(rp.Newsvendor(3, 8, integer=True), 0.95)
    result = rp.solve(cost, demand, rp.Wasserstein(radius))
    # The ball adds its radius times the steepest slope, 8 / 0.05, to every order's CVaR.
    values = [tail_mean(newsvendor_cost(x, demand), 5) + radius * 160 for x in range(60)]
    assert values[int(get(result, "x"))] == pytest.approx(min(values))
    assert get(result, "worst_case_cost") == pytest.approx(min(values))


@pytest.mark.parametrize(("level", "offset"), [(0.999, 1e7), (0.95, 1e9)])
def test_an_offset_does_not_change_a_users_cvar(level, offset):
    demand = np.random.default_rng(0).normal(20, 5, (120, 3))
    base = rp.solve(rp.CVaR(NEWSVENDOR, level), demand, rp.Nominal())
    cost = rp.CVaR(newsvendor_in_cvxpy(3, constraints=lambda x: [x >= 0]), level)
    moved = rp.solve(cost, demand + offset, rp.Nominal())
    assert get(moved, "worst_case_cost") == pytest.approx(get(base, "worst_case_cost"), rel=1e-5)


@pytest.mark.parametrize("unit", [10, 1000])
def test_other_units_do_not_make_a_problem_infeasible(unit):
    orders = rp.Newsvendor(1 / unit, 99 / unit, constraints=lambda x: [x / unit <= 22])
    demand = np.random.default_rng(0).normal(20, 5, 120)
    result = rp.solve(rp.CVaR(orders, 0.999), demand * unit, rp.MMD(0.03))
    assert get(result, "x") / unit == pytest.approx(22)
    assert get(result, "worst_case_cost") == pytest.approx(99 * (demand.max() - 22), rel=1e-3)


def test_a_kl_ball_that_holds_every_reweighting_gives_the_minimax_order():
    demand, backorder = np.random.default_rng(0).normal(20, 5, (30, 3)), np.array([3, 99, 999])
    cost = rp.Newsvendor(1, backorder, integer=True, constraints=lambda x: [cp.sum(x) <= 70])
    result = rp.solve(rp.CVaR(cost, 0.5), demand, rp.KL(5))
    orders = np.array([x for x in itertools.product(range(35), repeat=3) if sum(x) <= 70])
    left = orders[:, None] - demand
    least = np.maximum(left, -backorder * left).sum(axis=2).max(axis=1).min()
    assert get(result, "worst_case_cost") == pytest.approx(least)


@pytest.mark.parametrize("money", [1e-5, 1, 1e5])
@pytest.mark.parametrize("ball", [rp.Nominal(), rp.KL(0.2)])
def test_an_outcome_that_never_varies(ball, money):
    """There is then no variation to take units from, and the least cost is zero."""
    demand = np.tile([21.7, 13.1], (4, 1))
    for cost in (
        rp.Newsvendor(3 * money, 8 * money, constraints=lambda x: [cp.norm(x) <= 40]),
        rp.ConvexCost(lambda x, xi: money * sum(cp.huber(x[j] - xi[:, j]) for j in (0, 1)), 2),
    ):
        result = rp.solve(rp.CVaR(cost, 0.8), demand, ball)
        assert get(result, "x") == pytest.approx(demand[0], rel=1e-3)


def test_a_riskless_optimum_is_not_refuted_by_rounding():
    returns = np.c_[np.random.default_rng(0).normal(0, 5, 60), np.zeros(60)]
    cost = rp.ConvexCost(lambda x, xi: -xi @ x, 2, lambda x: [x >= 0, cp.sum(x) == 1])
    result = rp.solve(rp.CVaR(cost, 0.8), returns, rp.KL(0.2))
    assert get(result, "x") == pytest.approx([0, 1], abs=1e-6)


def test_a_fixed_charge_does_not_end_the_search_of_an_mmd_support():
    def value(charge):
        cost = rp.ConvexCost(lambda x, xi: cp.sum(cp.abs(xi - x[None]), axis=1) + charge, 2)
        ball = rp.MMD(0.1, lengthscale=15, support=rp.Box(-30, 60))
        return get(rp.solve(cost, SHOPS[:, :2], ball), "worst_case_cost") - charge

    assert value(1e4) == pytest.approx(value(0), rel=5e-3)


SHOPS = np.random.default_rng(0).normal([20, 30, 40], 5, (25, 3))
BALLS = [rp.Nominal(), rp.KL(0.1), rp.MMD(0.05, support=SHOPS[:3] * 1.2)]


@pytest.mark.parametrize("ball", BALLS)
@pytest.mark.parametrize(
    "constraints",
    [
        lambda x: [x[0] - x[1] >= 1, x[0] - x[1] <= 0.999],
        lambda x: [cp.norm(x[:2]) <= 1, x[0] >= 1.01],
        lambda x: [x[0] == cp.Variable(boolean=True), x[0] >= 0.2, x[0] <= 0.8, x <= 1, x >= 0],
    ],
)
def test_contradictory_constraints_are_infeasible(ball, constraints):
    with pytest.raises(rp.InfeasibleError):
        rp.solve(rp.ConvexCost(lambda x, xi: -xi @ x, 3, constraints), SHOPS, ball)


RETURNS = np.random.default_rng(0).normal([0.1, 0.2, 0], 1, (30, 3))


def long_and_short(integer):
    """Ten units in all, in positions of any sign: the nominal cost falls without limit."""
    return rp.ConvexCost(lambda x, xi: -xi @ x, 3, lambda x: [cp.sum(x) == 10], integer)


@pytest.mark.parametrize("integer", [False, True])
def test_a_ball_may_bound_a_problem_that_each_of_its_distributions_does_not(integer):
    result = rp.solve(long_and_short(integer), RETURNS, rp.Wasserstein(1.0, 2, 2))
    x = cp.Variable(3)
    objective = cp.norm(x) - RETURNS.mean(axis=0) @ x
    least = cp.Problem(cp.Minimize(objective), [cp.sum(x) == 10]).solve(solver="CLARABEL")
    if integer:
        xs = np.array([(a, b, 10 - a - b) for a in range(11) for b in range(11)])
        least = (np.linalg.norm(xs, axis=1) - xs @ RETURNS.mean(axis=0)).min()
    assert get(result, "worst_case_cost") == pytest.approx(least, rel=1e-3)


@pytest.mark.parametrize("ball", [rp.KL(1e-4), rp.Wasserstein(1e-4, 2, 2)])
def test_a_ball_too_small_to_bound_it_is_unbounded(ball):
    with pytest.raises(rp.UnboundedError):
        rp.solve(long_and_short(False), RETURNS, ball)


def test_constraints_that_leave_the_costs_domain_are_infeasible():
    cost = rp.ConvexCost(lambda x, xi: -xi[:, 0] * cp.log(x[0]), 1, lambda x: [x <= -1])
    with pytest.raises(rp.InfeasibleError):
        rp.solve(cost, SHOPS, rp.Nominal())


@pytest.mark.parametrize("ball", BALLS)
@pytest.mark.parametrize("power", [1, 2])
def test_boolean_variables_in_constraints_equal_the_best_choice(ball, power):
    def fn(x, xi):
        return sum(cp.power(cp.abs(x[j] - xi[:, j]), power) for j in range(3))

    def two_shops(x):
        stocked = cp.Variable(3, boolean=True)
        return [x <= 100 * stocked, cp.sum(stocked) <= 2]

    result = rp.solve(rp.ConvexCost(fn, 3, two_shops), SHOPS, ball)
    closed = [
        rp.solve(rp.ConvexCost(fn, 3, lambda x, j=j: [x[j] <= 0]), SHOPS, ball) for j in range(3)
    ]
    best = min(get(choice, "worst_case_cost") for choice in closed)
    assert get(result, "worst_case_cost") == pytest.approx(best, rel=1e-3)
    assert get(result, "x")[0] == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    "batches",
    [
        lambda: cp.Variable(3, integer=True),
        lambda: cp.Variable(3, integer=True, nonneg=True),
        lambda: cp.Variable(3, integer=[(0, 1, 2)]),
    ],
)
def test_integer_variables_in_constraints_give_whole_batches(batches):
    cost = rp.Newsvendor(3, 8, constraints=lambda x: [x == 7 * batches()])
    best = [min(range(0, 70, 7), key=lambda x: newsvendor_cost(x, y).mean()) for y in SHOPS.T]
    assert get(rp.solve(cost, SHOPS, rp.Nominal()), "x") == pytest.approx(best)


def test_a_local_search_claims_no_gap():
    wells = rp.JaxCost(lambda x, xi: (x**2 - 1) ** 2 + x / 2 + 0 * xi[:, 0], 1.0)
    labelled = np.c_[SHOPS[:, :2] / 10, SHOPS[:, 2] > 40]
    for cost, samples, ball in [
        (wells, DEMAND[:9], rp.Nominal()),
        (wells, DEMAND[:9], rp.KL(0.1)),
        (rp.Logistic(), labelled, rp.KL(0.1)),
        (newsvendor_in_cvxpy(1), DEMAND[:9], rp.Wasserstein(1.0, 2, 2)),
        (NEWSVENDOR, DEMAND[:9], rp.Sinkhorn(2.0, scale=1, epsilon=1)),
    ]:
        assert np.isnan(get(rp.solve(cost, samples, ball), "gap"))


@pytest.mark.parametrize("flip_cost", [0.01, 0.5, np.inf])
@pytest.mark.parametrize("cost", [rp.Logistic(True), rp.Hinge(True)])
def test_a_classifier_with_an_exact_program_keeps_its_gap(cost, flip_cost):
    labelled = np.c_[SHOPS[:, :2] / 5, SHOPS[:, 0] + SHOPS[:, 2] > 60]
    with quiet():
        result = rp.solve(cost, labelled, rp.Wasserstein(0.02, flip_cost=flip_cost))
    assert get(result, "gap") < 1e-6
    assert not result["decision"].attrs["approximate"]


def test_an_unsettled_search_is_approximate_and_gives_one_answer(monkeypatch):
    monkeypatch.setattr(mmd, "_SEARCH_WORK", 1e7)
    demand = np.random.default_rng(0).normal(20, 5, (40, 5))
    box = rp.Box(demand.min(axis=0), demand.max(axis=0))
    chosen = rp.solve(NEWSVENDOR, demand, rp.MMD(rp.Credible(), support=box))
    with pytest.warns(rp.RobasWarning, match="not settled"):
        given = rp.solve(NEWSVENDOR, demand, rp.MMD(get(chosen, "radius"), support=box))
    for result in (chosen, given):
        assert result["decision"].attrs["approximate"] and np.isnan(get(result, "gap"))
    for name in ("x", "worst_case_cost"):
        assert get(chosen, name) == pytest.approx(get(given, name), rel=1e-9)


@pytest.mark.parametrize("on_a_box", [False, True])
@pytest.mark.parametrize("columns", [1, 2])
def test_a_settled_search_is_exact_and_gives_one_answer(columns, on_a_box):
    demand = np.random.default_rng(1).normal(20, 5, (40, columns))
    box = rp.Box(demand.min(axis=0), demand.max(axis=0))
    chosen = rp.solve(NEWSVENDOR, demand, rp.MMD(support=box if on_a_box else None))
    # The default radius of several columns moves mass among the scenarios alone.
    support = box if on_a_box or columns == 1 else demand
    given = rp.solve(NEWSVENDOR, demand, rp.MMD(get(chosen, "radius"), support=support))
    assert not chosen["decision"].attrs["approximate"]
    assert get(chosen, "worst_case_cost") == pytest.approx(get(given, "worst_case_cost"), rel=2e-3)


# Below, a solver is made to fail, as each of them has been seen to.


def test_a_false_optimum_is_refuted_by_the_nominal_decision_and_mended(monkeypatch):
    right = rp.solve(NEWSVENDOR, SHOPS, rp.KL(0.1))

    def far_off(program, radius):
        worst = program.worst_case(np.full(3, 90.0), radius)
        return Solution(np.full(3, 90.0), worst, worst.value)

    monkeypatch.setattr(kl._Tilting, "propose", far_off)
    mended = rp.solve(NEWSVENDOR, SHOPS, rp.KL(0.1))
    assert get(mended, "worst_case_cost") == pytest.approx(get(right, "worst_case_cost"), rel=1e-5)


@pytest.mark.parametrize(
    "cost", [rp.Newsvendor(3, 8, integer=True), rp.CVaR(newsvendor_in_cvxpy(3), 0.9)]
)
def test_a_solver_that_is_always_wrong_is_an_error(monkeypatch, cost):
    minimise = conic.Problem.minimise

    def too_high(problem, objective, definitions):
        return minimise(problem, objective, [*definitions, problem.x[0] >= 60])

    monkeypatch.setattr(conic.Problem, "minimise", too_high)
    with pytest.raises(rp.SolverError, match="claims that no decision"):
        rp.solve(cost, SHOPS, rp.Nominal())


def test_a_false_optimum_is_refuted_along_an_equality(monkeypatch):
    minimise = conic.Problem.minimise

    def off_centre(problem, objective, definitions):
        return minimise(problem, objective, [*definitions, problem.x[0] >= 40])

    monkeypatch.setattr(conic.Problem, "minimise", off_centre)
    with pytest.raises(rp.SolverError, match="claims that no decision"):
        rp.solve(
            newsvendor_in_cvxpy(3, constraints=lambda x: [cp.sum(x) == 90]), SHOPS, rp.Nominal()
        )


def test_a_worst_case_below_its_own_distribution_is_an_error(monkeypatch):
    worst_case = kl._Tilting.worst_case

    def too_low(program, x, radius):
        worst = worst_case(program, x, radius)
        return replace(worst, value=worst.value - 1, attained=worst.attained - 1)

    monkeypatch.setattr(kl._Tilting, "worst_case", too_low)
    with pytest.raises(rp.SolverError, match="claims that no decision"):
        rp.solve(NEWSVENDOR, DEMAND[:30], rp.KL(0.1))
    # Solved alone, the lower bound has the same fault, and only the distribution can show it.
    monkeypatch.setattr(kl._Tilting, "prepare", lambda *_: None)
    with pytest.raises(rp.SolverError, match="below the"):
        rp.solve(NEWSVENDOR, DEMAND[:30], rp.KL(0.1))


@pytest.mark.parametrize("kind", [ValueError, type("PanicException", (BaseException,), {})])
def test_a_solvers_own_exception_is_a_solver_error(monkeypatch, kind):
    def fail(problem, **settings):
        raise kind("Cannot unpack invalid solution")

    monkeypatch.setattr(cp.Problem, "solve", fail)
    with pytest.raises(rp.SolverError):
        rp.solve(rp.Newsvendor(3, 8, integer=True), SHOPS, rp.Nominal())


@pytest.mark.parametrize("status", [cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE])
def test_a_feasible_branch_is_not_pruned_on_a_solvers_word(monkeypatch, status):
    statuses = conic._statuses

    def doubtful(problem, gap=0.0):
        if problem.constraints and not problem.objective.expr.is_constant():
            yield status
        yield from statuses(problem, gap)

    monkeypatch.setattr(conic, "_statuses", doubtful)
    cost = rp.ConvexCost(lambda x, xi: cp.square(x[0] - xi[:, 0]), 2, lambda x: [x[1] == 0], True)
    assert get(rp.solve(cost, [2.2, 3.2], rp.Nominal()), "x") == pytest.approx([3, 0])


def test_the_integer_solver_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(conic, "_HIGHS_SECONDS", 0.0)
    cost = rp.Newsvendor(3, 8, integer=True, constraints=lambda x: [[2, 3, 5] @ x <= 200])
    with pytest.raises(rp.SolverError, match="did not finish"):
        rp.solve(cost, SHOPS, rp.Nominal())


def test_cuts_that_run_out_are_not_converged(monkeypatch):
    monkeypatch.setattr(cutting, "_MOST_CUTS", 1)
    monkeypatch.setattr(kl._Tilting, "propose", lambda program, radius: None)
    with pytest.warns(rp.RobasWarning, match="certified only"):
        result = rp.solve(NEWSVENDOR, SHOPS, rp.KL(1.0))
    assert not get(result, "converged")
    assert get(result, "gap") > 2e-3 * get(result, "worst_case_cost")
