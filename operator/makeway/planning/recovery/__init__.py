"""Which members a gang has lost, and what to do next."""
