"""The one path by which makeway stops pods."""
