"""Point-process mathematics, written once against `PointProcess`. Nothing here knows a network."""
