"""The host loop, devices and sweeps."""
