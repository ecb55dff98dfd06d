"""Sources: the first step of a plan, which reads many samples at once."""
