"""Ways to minimise a worst case: a dense interior-point method, cvxpy, cuts and gradients."""
