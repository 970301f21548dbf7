"""What is damaged in X, and its repair."""
