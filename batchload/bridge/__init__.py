"""All that touches MXNet's memory, its private names and its version differences.

Importing a module of this package never loads MXNet; calling into one may.
"""
