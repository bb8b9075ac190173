"""The Wasserstein and Sinkhorn balls."""
