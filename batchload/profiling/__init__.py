"""Where each training step goes. Importing it loads neither MXNet nor Numba.

`watching` and `estimator` find the boundaries of steps, `recorder` times them into `records`, and
`report`, `advice`, `trace` and `timeline` present those.
"""
