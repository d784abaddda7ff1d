"""Tasks as automata that other tools write: JSON, DOT, HOA, reward machines and objects."""
