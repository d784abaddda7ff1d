"""Run directories: their settings, metrics, weights and checkpoints, and older formats."""
