"""Evidence about a model: its card, and drift. It works on arrays, and names no patient."""
