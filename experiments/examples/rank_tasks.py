"""Which of these tasks was the demonstrator doing?"""

import jax

import dfarl

formulas = ["F (a & F b)", "F (b & F a)", "F a & F b", "F (a & F c)", "F b"]
candidates = [dfarl.as_dfa(formula) for formula in formulas]
policy = dfarl.load_policy()

# The policy demonstrates the first task. `dfarl.replay_actions` makes episodes of your own actions.
map_key, play_key = jax.random.split(jax.random.key(0))
starts = jax.vmap(policy.world.reset)(jax.random.split(map_key, 10))
shown = dfarl.play(play_key, policy, starts, dfarl.automata.stack(candidates[:1]))

scores = dfarl.log_likelihood(policy, shown, dfarl.automata.stack(candidates))
for score, formula in sorted(zip(scores.tolist(), formulas, strict=True)):
    print(f"{score:8.1f}  {formula}")
