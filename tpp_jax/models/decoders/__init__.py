"""The decoders, one in each file."""
