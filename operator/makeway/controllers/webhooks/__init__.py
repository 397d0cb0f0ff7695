"""The two admission webhooks: what they answer, and when they are registered."""
