"""The vocabulary of every layer: errors, checks, labelled data, kernels and the hand-offs."""
