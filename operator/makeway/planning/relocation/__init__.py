"""Making room by moving pods to other nodes."""
