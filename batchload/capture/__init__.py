"""Batch the user's per-sample code, by tracing it or, in `deferred/`, by deferring its calls.

A trace runs the code on proxies. Its globals, cells and defaults are proxies too, and each allows
only a short list of operations, so anything else is refused before it happens. The result is a list
of operations for each output field, and guards that tell when a value that the code read has
changed.
"""
