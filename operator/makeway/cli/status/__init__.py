"""`makeway status`."""
