"""Amount laws, which give the distribution of an event's amount."""
