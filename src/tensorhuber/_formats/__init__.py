"""Image files, one format a module."""
