"""Many series: a long frame cut into them, and the work on each, wherever it runs."""
