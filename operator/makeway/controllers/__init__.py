"""Controllers read the cache, ask a planner, and write."""
