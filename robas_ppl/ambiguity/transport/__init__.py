"""The Wasserstein and Sinkhorn sets.

Equations, lemmas and sections are those of "Universal Generalization Guarantees for Wasserstein
Distributionally Robust Models". Both sets rest on its dual, equation 12, in which `price` is the
multiplier of the budget of transport:

    worst case = min over price >= 0 of
                 price * radius + E[max over z of cost(x, z) - price * transport(xi, z)]
"""
