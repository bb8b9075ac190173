"""What the rows say of a fitted model: which of them are errors, and how to correct its predictive.

Read `scores`, which puts every row on one scale; `judge`, which weighs the case against each;
`noise_scale` and `shape`, which `correction` joins; and `calibration`, the value that holds it all.
`tuning` has the statistical constants.
"""
