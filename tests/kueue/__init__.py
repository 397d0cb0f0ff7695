"""makeway beside a real Kueue controller."""
