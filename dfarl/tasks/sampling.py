"""What the trainer needs from a task sampler, and what else a sampler may offer."""

import dataclasses
from typing import Any, Protocol, runtime_checkable

import jax
import numpy as np

from dfarl.automata.alphabet import Alphabet, as_alphabet, as_symbols
from dfarl.automata.conjunction import Conjunction, FiniteTask, validate_task
from dfarl.automata.dfa import DFA, count_exits, get_trivial_task_reason
from dfarl.errors import DfarlError, prefix_errors
from dfarl.worlds.protocol import get_traits


class TaskSampler(Protocol):
    def __call__(self, key: jax.Array, num_letters: int, /) -> FiniteTask:
        """One task, whose table has `num_letters` + 1 columns."""


@runtime_checkable
class SupportsMaxExits(Protocol):
    @property
    def max_exits(self) -> int:
        """The most symbols that lead out of any one state, which makes graphs smaller."""


@runtime_checkable
class SupportsStages(Protocol):
    @property
    def stages(self) -> float:
        """How many stages the longer tasks have, from which the default horizon follows."""


@runtime_checkable
class SupportsHindsight(Protocol):
    def hindsight(self, key: jax.Array, word: jax.Array, num_letters: int) -> tuple[DFA, jax.Array]:
        """Return a task that `word`, int[n], satisfies, and whether there was one."""


@runtime_checkable
class SupportsAlphabet(Protocol):
    def with_alphabet(self, alphabet: Alphabet) -> Any:
        """This part, made for a world whose labels may overlap or last for many steps."""


def get_max_exits(tasks: TaskSampler) -> int | None:
    return tasks.max_exits if isinstance(tasks, SupportsMaxExits) else None


def bind_to_world(part: Any, world: Any) -> Any:
    """Return a sampler or an encoder that knows the world's propositions, if it can use them."""
    alphabet = as_alphabet(world)
    if not isinstance(part, SupportsAlphabet) or (
        alphabet.is_letters and get_traits(world).momentary
    ):
        return part
    absent = as_symbols(np.isin(alphabet.names, get_traits(world).absent))
    return part.with_alphabet(dataclasses.replace(alphabet, absent=absent))


def draw_tasks(key: jax.Array, tasks: TaskSampler, num_letters: int, count: int) -> FiniteTask:
    """[count, ...] tasks from the sampler."""
    return sample_tasks(jax.random.split(key, count), tasks, num_letters)


def sample_tasks(keys: jax.Array, tasks: TaskSampler, num_letters: int) -> FiniteTask:
    drawn = jax.vmap(lambda key: tasks(key, num_letters))(keys)
    if not isinstance(drawn, DFA | Conjunction):
        raise DfarlError(
            f"a sampler must return a dfarl.DFA or Conjunction, not a {type(drawn).__name__}"
        )
    if drawn.num_letters != num_letters:
        raise DfarlError(
            f"the sampler's tasks have {drawn.num_letters} letters and the world has {num_letters}"
        )
    return drawn


def unstack_tasks(tasks: FiniteTask) -> list[Any]:
    """Return each task of a batch [n, ...] on the host."""
    return list(map(type(tasks), *jax.device_get(tasks)))


def samples_conjunctions(tasks: TaskSampler, num_letters: int) -> bool:
    if type(tasks).__module__.startswith("dfarl."):  # these declare it, which saves a trace
        return getattr(tasks, "returns_conjunctions", False)
    return isinstance(jax.eval_shape(lambda: tasks(jax.random.key(0), num_letters)), Conjunction)


def check_sampler(tasks: TaskSampler, num_letters: int) -> None:
    """Look at some of a user's tasks now, since the compiled loop would clamp a bad index."""
    if type(tasks).__module__.startswith("dfarl."):
        return
    with jax.ensure_compile_time_eval():
        drawn = jax.device_get(draw_tasks(jax.random.key(0), tasks, num_letters, 64))
    with prefix_errors("a task from the sampler"):
        dfas = list(map(validate_task, unstack_tasks(drawn)))
    if all(map(get_trivial_task_reason, dfas)):
        raise DfarlError("the sampler's tasks are all already satisfied or can never be")
    if count_exits(drawn) > (get_max_exits(tasks) or num_letters + 1):
        raise DfarlError(f"the sampler's max_exits is too low: a state has {count_exits(drawn)}")
