"""Mark laws, which give the chance of each mark at a given time. There is one in each file."""
