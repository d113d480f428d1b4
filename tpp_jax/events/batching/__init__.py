"""From histories to arrays."""
