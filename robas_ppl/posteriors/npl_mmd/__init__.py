"""The NPL-MMD posterior: nonparametric learning (NPL) under the maximum mean discrepancy (MMD).

Each draw reweights the data by a Dirichlet process, and takes the parameters whose simulations are
nearest to them in MMD. That is the posterior bootstrap of sections 2.2 and 2.3 of "Decision Making
under Model Misspecification: DRO with Robust Bayesian Ambiguity Sets", which these files call the
paper. The optimiser is our own: Gauss-Newton steps in the MMD's metric, which have no units.

Read the files in this order.

1. `posterior`: the `NPLMMD` setting.
2. `fit`: the stages of a fit, without covariates and with them.
3. `dirichlet` and `rows`: the draws' weights, and the rows' lengthscales under covariates.
4. `objective`: what a draw minimises, and three estimators of its gradient.
5. `metric` and `jacobian`: how a gradient becomes a step.
6. `start` and `search`: where the draws begin, and one step of looking for that place.
7. `batch` and `polish`: every draw's gradient at once, and its use to refine a start.
8. `bootstrap` and `control`: the draws' own steps, when they stop, and how their noise is cut.
9. `on_grid`: what replaces 4 to 8 for a scalar outcome with a density and no covariates. It uses
   `density`, `likelihood_start`, `grids` and `quadrature`.
10. `report`, `verdict` and `ignored`: the `Draws` that are handed on, refusals and warnings.

They share these words.

- `theta` is the vector of unconstrained parameters, and `values` are the same as the model sees
  them. A `Simulator` maps one to the other, and its `start` is the priors' centre.
- An entry of `theta` is *bent* if it passes through a curved transform, such as `exp`.
- A *block* is the rows that one call of the model simulates, from one random key.
- A *cell* is one distribution of the outcome: one in all, or one per row if there are covariates.
- A *start* is a local optimum under equal weights. Once polished, with its metric, it is a *mode*.
- A *cap* limits a step in one entry, and an *increment* is that entry's finite-difference step.
"""
