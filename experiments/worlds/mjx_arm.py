"""A MuJoCo MJX world, so that the physics is compiled with the learner and runs on its device.

It needs `pip install 'dfarl[mjx]'`.
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx

LINK_LENGTH, DISC_RADIUS, SUBSTEPS = 0.1, 0.03, 2
DISCS = {"red": (0.0, 0.15), "green": (-0.12, -0.08), "blue": (0.1, -0.1)}
MODEL = f"""
<mujoco>
  <option timestep="0.01" gravity="0 0 0" integrator="implicitfast"/>
  <default>
    <joint axis="0 0 1" damping="0.2" armature="0.02"/>
    <geom type="capsule" size="0.01" fromto="0 0 0 {LINK_LENGTH} 0 0" contype="0" conaffinity="0"/>
  </default>
  <worldbody>
    <body><joint name="shoulder"/><geom/>
      <body pos="{LINK_LENGTH} 0 0"><joint name="elbow"/><geom/></body>
    </body>
  </worldbody>
  <actuator><motor joint="shoulder"/><motor joint="elbow"/></actuator>
</mujoco>
"""


class Arm:
    """A planar arm with two joints. A colour holds while its fingertip is over that disc.

    The state is the joints' angles and velocities. Replay would store a whole `mjx.Data` at each
    step, so `step` builds that from them.
    """

    alphabet, horizon = tuple(DISCS), 150
    action_low, action_high = (-1.0, -1.0), (1.0, 1.0)

    def __init__(self):
        self._model = mjx.put_model(mujoco.MjModel.from_xml_string(MODEL))
        self._data = mjx.make_data(self._model)

    def reset(self, key):
        return jax.random.uniform(key, (2,), jnp.float32, -np.pi, np.pi), jnp.zeros(2, jnp.float32)

    def step(self, key, state, action):
        data = self._data.replace(qpos=state[0], qvel=state[1], ctrl=action)
        data = jax.lax.fori_loop(0, SUBSTEPS, lambda _, data: mjx.step(self._model, data), data)
        return (data.qpos, data.qvel), jnp.bool_(False)

    def observe(self, state):
        angles, velocities = state
        return jnp.concatenate([jnp.cos(angles), jnp.sin(angles), velocities, locate_tip(angles)])

    def label(self, state):
        distances = jnp.linalg.norm(np.array(list(DISCS.values())) - locate_tip(state[0]), axis=1)
        return jnp.where(distances.min() < DISC_RADIUS, distances.argmin(), len(DISCS))


def locate_tip(angles):
    headings = angles.cumsum()
    return LINK_LENGTH * jnp.array([jnp.cos(headings).sum(), jnp.sin(headings).sum()])
