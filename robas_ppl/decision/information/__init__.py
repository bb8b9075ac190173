"""What more data, or knowing the parameters, would save on a decision.

Knowing the parameters, one would decide under a single draw. More rows would leave one part of the
way there. If they resolve a share `r` of the variance of what matters to the decision, then the
expected cost of each `x` after seeing them is distributed about as

    (1 - √r) * (its expected cost now) + √r * (its expected cost under a random draw),

which has the right mean and variance (Heath, Manolopoulou and Baio, 2018, "Efficient Monte Carlo
estimation of the expected value of sample information using moment matching"). That is the cost
under a mixture of the predictive and the draw, so any cost can be solved for it. `savings` does
that, and `resolved` finds `r`.
"""
