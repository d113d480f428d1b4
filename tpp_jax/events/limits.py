"""Sizes well above real use. Beyond them a setting is almost surely wrong, and memory would run out."""

from tpp_jax.errors import InputError

MAX_MARKS = 2_000_000  # in a model
MAX_UNGROUPED_MARKS = 100_000  # in a model that gives each mark its own parameters
MAX_WINDOWS = 1_000_000  # from the start of a log to its end
MAX_SEQUENCES = 30_000_000  # of all users, quiet windows included
MAX_EVENTS_IN_SEQUENCE = 10_000_000
MAX_FEATURES = 1000  # of events and users together, or of days
MAX_ROW_BYTES = 16_000_000  # of delimited text
MAX_HEADER_LENGTH = 100_000  # characters, in the line that gives the columns
# The rectangle around a sheet's values may have this many cells, or else so many for each value.
MAX_SHEET_CELLS = 5_000_000
MAX_CELLS_PER_VALUE = 20
MAX_HORIZON_YEARS = 50
MAX_HORIZON_WINDOWS = 100_000  # where the times are plain numbers

# Passes over all events or sequences take this many at a time.
CHUNK = 1 << 20


def require_few_features(count: int, subject: str) -> None:
    """`subject` begins the message, as in "The calendar has"."""
    if count > MAX_FEATURES:
        raise InputError(
            f"{subject} {count:,} features, above the limit of {MAX_FEATURES:,}: give fewer columns."
        )
