"""The posterior of a simulator, by sequential approximate Bayesian computation (ABC).

`proposal` says where each round simulates, `conditioning` finds what its simulations say given the
data, and `posterior` runs the rounds. PyMC's and BlackJAX's samplers move each particle by MCMC at
a tolerance, which takes a call for each step and has no budget. Here each simulation is used once.
"""
