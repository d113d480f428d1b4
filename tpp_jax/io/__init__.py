"""From files and data frames to one typed table of events."""
