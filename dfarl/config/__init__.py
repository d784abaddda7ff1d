"""Settings: a config of parts, presets as plain data, and building what a config describes."""
