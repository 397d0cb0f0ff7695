"""`makeway doctor`."""
