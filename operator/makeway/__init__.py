"""makeway makes room in a full Kubernetes cluster for the work that matters most."""
