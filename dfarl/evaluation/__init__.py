"""Cases, scores, and solving one task."""
