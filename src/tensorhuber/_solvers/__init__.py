"""One algorithm a file. Each takes a frozen problem and returns a frozen result."""
