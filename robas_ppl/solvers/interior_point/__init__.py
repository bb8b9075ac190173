"""A dense primal-dual interior-point method for piecewise-affine costs."""
