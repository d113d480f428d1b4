"""Histories, which turn events into a memory. There is one in each file."""
