"""Tools to look at what a pipeline does: `check` and `show`."""
