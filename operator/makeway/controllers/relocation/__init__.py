"""Carries out the moves of a Preemption, and puts back detached pods that nothing owns."""
