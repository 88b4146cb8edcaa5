"""Hands cases to worker processes, and judges the records that come back."""
