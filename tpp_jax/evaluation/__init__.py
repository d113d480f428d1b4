"""Scoring a run on held-out data: the tasks, their metrics, and the report."""
