"""Tasks as formulas: LTL, Boolean guards and regular expressions."""
