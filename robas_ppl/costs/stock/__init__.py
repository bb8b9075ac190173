"""Replenishment. Read in this order:

- `terms`: one product's costs, lead time and stock, checked.
- `shelf`: what demand and orders do to the stock, along many paths at once.
- `rule`: the simple rule that makes the later orders, and how it is tuned.
- `loss`: the cost of today's order, with the later ones left to that rule.
- `cost`: the user's setting, for one product or a catalogue.
"""
