"""Flax networks: embeddings, encoders, and one file for each decoder."""
