"""The stateful policy, its action selectors, and the rollout that runs it."""
