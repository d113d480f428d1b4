"""Backbones, which feed events to a history, and give the features that the laws read."""
