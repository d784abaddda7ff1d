"""Task samplers: distributions over DFAs whose draws all have one shape."""
