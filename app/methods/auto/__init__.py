"""The default method of every task."""
