"""The order of an epoch, its keys and its cursor. Loads neither MXNet nor Numba."""
