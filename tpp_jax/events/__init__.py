"""Events on the host: histories, clocks, marks and splits. It knows no model."""
