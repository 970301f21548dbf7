"""The only layer that touches X: the samples, their store, and the passes over it."""
