"""`makeway explain`."""
