"""From a config to the parts that it describes."""

from collections.abc import Mapping, Sequence
from typing import Any

from dfarl.automata.algebra import canonical
from dfarl.automata.alphabet import as_alphabet
from dfarl.automata.conjunction import FiniteTask, conjoin
from dfarl.automata.dfa import DFA
from dfarl.automata.formats.json_format import from_json
from dfarl.config.parts import Schedule, call_with_options, get_factory
from dfarl.config.schema import PartConfig, Parts, RunConfig
from dfarl.config.worlds import build_world
from dfarl.errors import DfarlError
from dfarl.learning.exploration import Explorer
from dfarl.learning.protocol import Learner
from dfarl.networks.heads import CNN
from dfarl.policies.policy import Policy
from dfarl.tasks.sampling import TaskSampler, bind_to_world
from dfarl.worlds.actions import get_action_space, get_continuous_action_space
from dfarl.worlds.protocol import World, get_observation_shapes, get_traits


def build_learner(config: RunConfig, world: World | None = None) -> Learner:
    """Return the learner that `config` describes."""
    world, parts = world or build_world(config), config.parts
    _check_networks(parts, world)
    return call_with_options(
        get_factory("learner", parts.learner.kind),
        parts.learner.options,
        world=world,
        tasks=build_tasks(parts.tasks, world),
        encoder=build_part("encoder", parts.encoder, world),
        combiner=build_part("combiner", parts.combiner, world),
        head=build_part("head", parts.head, world),
        relabeler=build_part("relabeler", parts.relabeler, world),
        explorer=call_with_options(Explorer, parts.learner.options),
        horizon=_get_horizon_override(parts, world),
    )


def build_hyper(config: RunConfig, **varied: Any) -> Any:
    """Return the traced settings of `config`, or of the member that has the `varied` ones."""
    learner = config.parts.learner
    schedule = call_with_options(Schedule, learner.options)
    return call_with_options(
        get_factory("learner", learner.kind).hyper_type,
        {**learner.options, **varied},
        decay_steps=schedule.get_decay_steps(config.parts.run.steps),
    )


def get_policy_settings(config: RunConfig, world: World, **varied: Any) -> dict[str, Any]:
    """Return the fields of a member's `Policy` other than its networks and its world."""
    options = config.parts.learner.options
    return {
        "temperature": build_hyper(config, **varied).get_policy_temperature(),
        "patience": options["patience"],
        "hold": options["hold"],
        "history": options.get("history", 1),
        "horizon_override": _get_horizon_override(config.parts, world),
    }


def describe_policy_settings(policy: Policy) -> PartConfig:
    """Return a learner's configuration from which `get_policy_settings` restores `policy`."""
    options = {"temperature": float(policy.temperature), "patience": policy.patience}
    return PartConfig("soft-dqn", options | {"hold": policy.hold, "history": policy.history})


def _get_horizon_override(parts: Parts, world: World) -> int | None:
    horizon = parts.world.options["horizon"]
    return None if get_traits(world).horizon == horizon else horizon


def build_tasks(config: PartConfig, world: World) -> TaskSampler:
    options = dict(config.options)
    if "dfas" in options:
        options["dfas"] = read_stored_tasks(options["dfas"], world)
    return bind_to_world(call_with_options(get_factory("tasks", config.kind), options), world)


def read_stored_tasks(tasks: Sequence[Mapping[str, Any]], world: World) -> list[FiniteTask]:
    """Parse a run's stored tasks, in whose JSON each key is exactly one symbol."""

    def read(task: Mapping[str, Any]) -> DFA:
        return canonical(from_json(task, as_alphabet(world), exact=True))

    return [
        conjoin(list(map(read, task["all"]))) if "all" in task else read(task) for task in tasks
    ]


def _check_networks(parts: Parts, world: World) -> None:
    """Refuse an encoder and a head that do not fit each other or the world."""
    encoder, head, declared = parts.encoder.kind, parts.head.kind, get_traits(world)
    if (encoder == "table") != (head == "planner"):
        raise DfarlError("the planner head and the table encoder go together, and with no other")
    if len({kind == "skills" for kind in (encoder, head, parts.learner.kind)}) > 1:
        raise DfarlError("the skills learner, encoder and head go together, and with no other")
    if head == "lookahead" and not (
        encoder == "symmetric" and declared.channels and declared.torus
    ):
        raise DfarlError(
            "the lookahead head needs the symmetric encoder, and a world that declares its "
            "channels and that its view is a torus"
        )
    if head == "attention" and not (declared.channels or parts.head.options["layout"]):
        raise DfarlError(
            "the attention head needs a world that declares its channels, or a head.layout"
        )
    if head == "outcome" and (encoder != "named" or get_action_space(world).factored):
        raise DfarlError(
            "the outcome head needs the named encoder, and actions that are chosen as a whole"
        )
    if encoder in ("symmetric", "named") and head == "painted" and not declared.channels:
        raise DfarlError(
            f"with the {encoder} encoder, the painted head needs a world that declares its "
            "channels; the grounded head learns them"
        )


def build_part(part: str, config: PartConfig, world: World) -> Any:
    has_cnn = config.kind == "concat" and _observes_image(world)
    injected: dict[str, Any] = {"observation_encoder": CNN()} if has_cnn else {}
    if config.kind == "actor-critic":
        injected["vector_size"] = len(get_continuous_action_space(world).low)
    if config.kind == "skills":
        injected["alphabet"] = as_alphabet(world)
        injected |= {"action_space": get_action_space(world)} if part == "head" else {}
    return call_with_options(get_factory(part, config.kind), config.options, **injected)


def _observes_image(world: World) -> bool:
    observation = get_observation_shapes(world)
    shape = getattr(observation, "shape", ())
    return len(shape) == 3 and min(shape[:2]) > len(CNN.channels)
