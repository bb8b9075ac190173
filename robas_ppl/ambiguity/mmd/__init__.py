"""The ball in maximum mean discrepancy (MMD).

It is the set of "Decision Making under Model Misspecification: DRO with Robust Bayesian Ambiguity
Sets", called the RoBAS paper throughout this package. The paper's equation 16 is its dual.

That dual has a constraint at every point of the support, and a variable for every dimension of the
kernel's feature space. Both are cut down to a finite number, and then raised until it no longer
matters. Read the files in this order.

1. `ball`: the public setting, and its kernel.
2. `dual`: the dual at a fixed rank on fixed points, and the bounds that it gives.
3. `rank`: how many features to use.
4. `support`: which points to start from; `box_search`: where more are needed.
5. `program`: the two loops, over the rank and over the points, around the dual.
"""
