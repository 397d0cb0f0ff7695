"""Decisions that a cluster with Kueue needs, beyond those about any gang."""
