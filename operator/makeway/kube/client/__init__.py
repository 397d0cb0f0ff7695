"""Logging in to the API server, and sending it requests."""
