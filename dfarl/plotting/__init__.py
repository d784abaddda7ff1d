"""Pictures of learning curves, automata and episodes."""
