"""Worlds: the protocol, those that ship, and adapters. Nothing else asks which world it has."""
