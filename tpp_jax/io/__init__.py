"""Reading events from files and data frames, and writing files safely.

`loading.py` is the way in. It opens each file as a `Source` (`sources.py`, `formats/`) and appends its rows
to one DuckDB table (`staging.py`). There `logs.py` checks and converts a flat log, and `ready_made.py` a file
of whole sequences.
"""
