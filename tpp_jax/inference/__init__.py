"""From a history to a state, and from a state to scores, predictions and sampled futures."""
