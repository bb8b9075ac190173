"""Calibration in time: a level that drifts, and the errors that were made one period ahead.

Read in this order:

- `family`: how a level moves the model's outcomes, whatever the model.
- `levels`: robust exponential smoothing of the model's residuals.
- `volatility`, `news` and `errors`: the size of the errors, which odd ones are real, their shape.
- `history`: the frozen value that holds them all, and takes in new rows.
- `pooling`: what many series learn from each other.
- `drift`: the test behind the warning for a fit without `time`.

`benchmarks/in_time` measures any constant here at another value, with `--set`.
"""
