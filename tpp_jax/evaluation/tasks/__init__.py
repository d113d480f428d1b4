"""The tasks of `tpp-jax eval`. Each has a function `measure`."""
