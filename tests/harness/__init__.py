"""What the end-to-end tests stand on; docs/development.md shows how a test uses it."""
