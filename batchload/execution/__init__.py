"""Run a plan: inline, on threads, or with processes. Knows nothing of images."""
