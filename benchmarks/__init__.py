"""batchload beside its peers. Every target is a ratio of figures from one run."""
