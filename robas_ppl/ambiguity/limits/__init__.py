"""Limits that hold for every distribution in a set. Each has a worst distribution of its own.

Read `adversary` (a worst case at a fixed decision), then `service` (limits that become a lower
bound on each order) and `ceiling` (limits that become cutting planes), then `problem`, which solves
with both. `prices` gives the shadow prices, and `radius` the radius that the limits need.
"""
