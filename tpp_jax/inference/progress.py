"""The progress bar of long jobs."""

from tqdm import tqdm


def progress(total: int, unit: str) -> tqdm:
    """A bar that shows only on a terminal, and only once the job has run for a second."""
    return tqdm(total=total, unit=unit, disable=None, delay=1, leave=False)
