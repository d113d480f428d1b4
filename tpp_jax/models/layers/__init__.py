"""Building blocks that several parts, decoders or encoders share."""
