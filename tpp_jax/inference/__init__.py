"""From a history to a state (`filtering`, `tracking`), and from a state to scores, predictions and samples."""
