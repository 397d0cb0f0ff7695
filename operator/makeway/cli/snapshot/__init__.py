"""`makeway snapshot`, and the view of a cluster that the other commands read."""
