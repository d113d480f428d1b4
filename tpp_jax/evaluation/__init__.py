"""Metrics, tasks, baselines, plots and the report."""
