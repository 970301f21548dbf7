"""The scikit-learn classes and their input checks."""
