"""Sizes well above real use. Beyond them a setting is almost surely wrong, and memory would run out."""

MAX_MARKS = 2_000_000  # in a model
MAX_UNGROUPED_MARKS = 100_000  # in a model that gives each mark its own parameters
MAX_WINDOWS = 1_000_000  # from the start of a log to its end
MAX_SEQUENCES = 30_000_000  # of all users, quiet windows included
MAX_EVENTS_IN_SEQUENCE = 10_000_000

# Passes over all events or sequences take this many at a time.
CHUNK = 1 << 20
