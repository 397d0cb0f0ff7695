"""Frozen typed objects, the cluster view, reason codes and label keys."""
