"""Whom to evict for a pending pod or gang, or why nobody may be evicted."""
