"""Events as NumPy arrays on the host. This package knows no model and no file format.

A reader hands over `rows.Rows`, from which `building` makes a `log.EventLog`: each user's events, uncut.
A model reads the log through one of the two `views`, as one sequence for each user or as windows.
`dataset.EventData` holds the windows of a log, or ready-made sequences, with their splits.
"""
