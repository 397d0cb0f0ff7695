"""Pure planners: from a view of the cluster and a time to a frozen plan with reasons."""
