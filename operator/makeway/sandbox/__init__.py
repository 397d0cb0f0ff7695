"""A local control plane with simulated kubelets, and the demo that runs on it."""
