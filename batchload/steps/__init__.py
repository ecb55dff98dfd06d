"""The batch in flight, and the steps that run for each batch."""
