"""The cache of API objects, and the lists and watches that fill it."""
