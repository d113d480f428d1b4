"""Time laws, which give the rate of events of any mark. There is one in each file."""
