"""The webhook server's certificates."""
