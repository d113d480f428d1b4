"""Sharing work among the cores of a CPU, and among devices and hosts."""
