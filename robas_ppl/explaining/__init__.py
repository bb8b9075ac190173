"""A result in plain words. Only the result is read: nothing is fitted, simulated or solved."""
