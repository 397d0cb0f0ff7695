"""Assigning a gang's members to nodes, at admission and afterwards."""
