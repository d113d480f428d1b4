"""The one route from a history to a state, and from a state to an answer."""
