"""Thin Kopf handlers and webhooks: they say when to reconcile."""
