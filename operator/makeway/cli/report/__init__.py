"""`makeway report`: what preemption has cost, and whom."""
