"""From a preset and a few settings to a config that has every option."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from dfarl import compilation
from dfarl.automata.algebra import canonical
from dfarl.automata.conjunction import FiniteTask
from dfarl.automata.forever import truncate_at_first_count
from dfarl.automata.forever_conjunction import ForeverConjunction
from dfarl.automata.formats.json_format import to_json
from dfarl.automata.load import (
    TaskList,
    as_forever,
    open_task,
    parse_finite_task,
    parse_task,
    read_list,
)
from dfarl.config import worlds
from dfarl.config.build import build_hyper, build_tasks, read_stored_tasks
from dfarl.config.flags import FLAGS, KINDS, PARTS, TRACED, RawValue, format_option, get_flag
from dfarl.config.parts import REQUIRED, get_defaults, is_json_value
from dfarl.config.presets import (
    BASE,
    CONSTRAINT_RULES,
    DEFAULT_RULES,
    PRESETS,
    Rule,
    Settings,
)
from dfarl.config.properties import measure_world
from dfarl.config.schema import Parts, RunConfig, freeze_lists, select_options, select_part
from dfarl.errors import DfarlError, prefix_errors, require_choice, require_integer
from dfarl.files import read_text
from dfarl.tasks.sampling import SupportsStages
from dfarl.trees import unwrap_keys
from dfarl.worlds.maps import MAX_SIDE, parse_map
from dfarl.worlds.protocol import (
    MAX_HORIZON,
    World,
    get_default_horizon,
    get_traits,
)

type Options = dict[str, Any]
PARSING_SETTINGS = ("missing", "forever")  # settings that say how to read the given tasks
LARGE_TASK = 64  # states, past which encoding takes most of an update
TRAINED_LAPS = 3
MAX_BUFFER_BYTES = 2**29  # of world states, by default
MIN_EPISODES = 600  # that a buffer holds by default, however long they are
# Giving one of these keeps the preset's learner and head.
_PART_CHOICES = {
    *("encoder.kind", "head.kind", "relabeler.kind"),
    *("head.channels", "head.scale", "head.caution", "head.worst"),
}
# Giving one of these options chooses the kind of part that has it.
_IMPLIED_KINDS = {
    "tasks.length": ("tasks.kind", "chains"),
    "tasks.avoid": ("tasks.kind", "chains"),
    "tasks.dfas": ("tasks.kind", "given"),
    "world.lines": ("world.kind", "map"),
}


def resolve_preset(name: str, settings: Settings) -> RunConfig:
    """Return the preset `name` with `settings`, each of which must apply."""
    config = resolve_config(name, settings, {})
    reject_unused(settings, [config])
    return config


def change_settings(config: RunConfig, settings: Settings) -> RunConfig:
    """Return `config` with `settings` changed, and every other option kept where possible."""
    kept = {**config.options, "world.kind": config.given_world or config.parts.world.kind}
    if "world" not in settings:
        world = worlds.build_world(config)  # refuses code that the user has not named
        if "tasks.dfas" in kept:
            kept["tasks.dfas"] = read_stored_tasks(kept["tasks.dfas"], world)
    else:
        kept = {option: value for option, value in kept.items() if not option.startswith("world.")}
    if any(option.startswith("world.") for option in _expand_settings(settings)):
        kept.pop("head.layout", None)  # it is measured again
    new = resolve_config(config.origin or "default", {**kept, "vary": config.vary}, settings)
    reject_unused(settings, [new])
    named = config.named | _expand_settings(settings).keys()
    return dataclasses.replace(new, origin=config.origin, named=named)


def resolve_config(name: str, fixed: Settings, point: Settings) -> RunConfig:
    """Return the config of one `point` of a sweep whose other settings are `fixed`."""
    require_choice("the preset", name, PRESETS)
    fixed = dict(fixed)
    parsing, vary = (
        {key: fixed.pop(key) for key in PARSING_SETTINGS if key in fixed},
        fixed.pop("vary", {}),
    )
    varied = _expand_settings(point)
    given = _expand_settings(fixed) | varied
    chosen = {kind: word for option, (kind, word) in _IMPLIED_KINDS.items() if option in given}
    layer = _expand_settings({**BASE, **PRESETS[name]}) | chosen
    requested = (layer | given)["world.kind"]
    source, options, fixed_by_object = _resolve_world(requested, layer, given)
    world = _make_world(source, options)

    device = "gpu" if compilation.is_gpu_backend() else "cpu"
    properties = measure_world(world, is_multitask=name == "general")
    layer["head.layout"] = properties.layout
    context: Options = {"preset": name, "device": device, **vars(properties)}
    context |= {"has_given_parts": not _PART_CHOICES.isdisjoint(given), "has_large_task": False}
    # `general` has a patience with any head. In other presets it asks for the soft DQN.
    context["has_given_parts"] |= name != "general" and "learner.patience" in given
    unvaried = {option: value for option, value in given.items() if option not in varied}
    fill = functools.partial(_fill_options, given=given, unvaried=unvaried, context=context)
    parts = fill(layer)
    if "tasks.dfas" in parts:
        tasks = _serialize_tasks(parts["tasks.dfas"], world, _can_combine(parts, given), **parsing)
        if any("all" in task for task in tasks):
            layer["combiner.kind"] = "pooling"
        context["has_large_task"] = any(
            "all" in task or len(task["transitions"]) > LARGE_TASK for task in tasks
        )
        parts = fill(layer) | {"tasks.dfas": tasks}
    elif parsing.get("forever"):
        raise DfarlError(
            "--forever needs tasks to train on; a general policy needs no such training"
        )
    horizon = parts.pop("world.horizon")
    options |= parts
    options |= _fit_to_tasks(options, world, horizon, given)
    if worlds.takes_horizon(source) and get_traits(world).horizon != options["world.horizon"]:
        world = _make_world(source, options)

    is_object = not isinstance(requested, str) and worlds.is_world(requested)
    config = RunConfig(
        parts=Parts.from_options(freeze_lists(options)),
        vary=_parse_vary(vary, options),
        interface=worlds.describe_interface(world, options["world.kind"], is_object),
        origin=name,
        named=frozenset(given.keys() | fixed_by_object),
        given_world=None if isinstance(requested, str) else requested,
    )
    _check_config(config)
    worlds.register_world(config, world, is_object)
    return config


def _fill_options(layer: Options, given: Options, unvaried: Options, context: Options) -> Options:
    """Apply the rules, and return every option but the world's, and its horizon or None."""
    layer = _apply_rules(DEFAULT_RULES, layer, unvaried, context)
    layer = _apply_rules(CONSTRAINT_RULES, layer, given, context) | given
    options = {"world.horizon": layer.get("world.horizon")}
    for part in PARTS[1:]:
        kind = str(layer[f"{part}.kind"]) if part in KINDS else None
        options |= {f"{part}.kind": kind} if kind else {}
        options |= _fill_part_options(part, get_defaults(part, kind), layer)
    return options


def _resolve_world(requested: Any, layer: Options, given: Options) -> tuple[Any, Options, set[str]]:
    """Return the world's factory, its options, and those that a world object fixed."""
    name, source, held = worlds.resolve_source(requested)
    defaults = worlds.get_world_defaults(source) | held
    if worlds.takes_any_option(source):
        extra = (o.removeprefix("world.") for o in given if o.startswith("world."))
        defaults = dict.fromkeys(key for key in extra if key != "kind") | defaults
    own = {f"world.{key}": value for key, value in held.items()}
    presets = layer if name == BASE["world"] else {}  # a preset's sizes are for its own world
    options = _fill_part_options("world", defaults, presets | own | given)
    return source, {"world.kind": name, **options}, set(own)


def _make_world(source: Any, options: Options) -> World:
    return worlds.make_world(source, select_options(options, "world"))


def _fit_to_tasks(options: Options, world: World, horizon: Any, given: Options) -> Options:
    """Return the horizon and the size of the buffer, chosen unless they were given."""
    tasks = build_tasks(select_part(options, "tasks"), world)
    if horizon is None:
        horizon = get_default_horizon(
            world, tasks.stages if isinstance(tasks, SupportsStages) else 1
        )
    require_integer("horizon", horizon := _parse_value(horizon, None), 1, MAX_HORIZON)
    if "learner.buffer_size" in given or "learner.buffer_size" not in options:
        return {"world.horizon": horizon}
    size = max(options["learner.buffer_size"], min(MIN_EPISODES * horizon, 2**21))
    size = min(size, MAX_BUFFER_BYTES // _count_state_bytes(world))
    return {"world.horizon": horizon, "learner.buffer_size": size}


def _count_state_bytes(world: World) -> int:
    leaves = jax.tree.leaves(jax.eval_shape(lambda: unwrap_keys(world.reset(jax.random.key(0)))))
    return max(1, sum(leaf.size * leaf.dtype.itemsize for leaf in leaves))


def build_world_from_settings(settings: Settings) -> World:
    """Return the world that `settings` describe, without resolving a preset."""
    given = _expand_settings(settings)
    name, source, _ = worlds.resolve_source(
        given.pop("world.kind", "map" if "map" in settings else "grid")
    )
    options = {option.removeprefix("world."): value for option, value in given.items()}
    for option in options.keys() - worlds.get_world_defaults(source).keys():
        raise DfarlError(f"{option} does not apply to the world {name}")
    size = {"size": MAX_SIDE} if name == BASE["world"] else {}  # room for any number of letters
    return worlds.make_world(source, worlds.get_world_defaults(source) | size | options)


def reject_unused(settings: Settings, configs: list[RunConfig]) -> None:
    """Refuse a setting that applies to none of the configs."""
    for name in settings.keys() - {"vary", *PARSING_SETTINGS}:
        flag = get_flag(name)
        if not any(_has_option(flag.option, c) or _has_option(flag.also, c) for c in configs):
            part = flag.option.partition(".")[0]
            kind = configs[0].options.get(f"{part}.kind", "")
            others = ", ".join(
                o
                for o in select_options(configs[0].options, part)
                if _has_option(f"{part}.{o}", configs[0])
            )
            raise DfarlError(
                f"{name} does not apply to the {f'{kind} {part}'.strip()}, whose options are: "
                f"{others or 'none'}"
            )


def _has_option(option: str | None, config: RunConfig) -> bool:
    if option == "head.channels" and "encoder.channels" in config.options:
        return False  # such an encoder sets the number of channels itself
    return option in config.options


def _expand_settings(settings: Settings) -> Options:
    """Return `settings` keyed by `PART.NAME`, whichever names they were given under."""
    options: Options = {}
    for name, value in settings.items():
        flag = get_flag(name)
        if flag.words:
            require_choice(name, value, flag.words)
            value = flag.words[value]
        elif name == "map":
            text = read_text(value)
            with prefix_errors(value):
                value = tuple(parse_map(text.split("\n")).lines())
        if options.setdefault(flag.option, value) is not value:
            raise DfarlError(f"{name} is given twice, under two names")
        options |= {flag.also: value} if flag.also else {}
    return options


def _fill_part_options(part: str, defaults: Mapping[str, Any], given: Options) -> Options:
    options = {}
    for name, default in defaults.items():
        value = options[f"{part}.{name}"] = _parse_value(
            given.get(f"{part}.{name}", default), default
        )
        if not (is_json_value(value) or value is REQUIRED or name == "dfas"):
            raise DfarlError(f"{part}.{name} must be a number, text or a list, not {value!r:.60}")
    return options


def _parse_value(value: Any, default: Any) -> Any:
    if isinstance(value, RawValue):
        return value.parse_like(default)
    is_scalar = isinstance(value, np.generic | np.ndarray | jax.Array) and not np.ndim(value)
    return value.item() if is_scalar else value


def _apply_rules(rules: list[Rule], layer: Options, given: Options, context: Options) -> Options:
    """`layer` with what each rule brings, if it holds of the settings so far."""

    def current(name: str) -> Any:
        option = FLAGS[name].option if name in FLAGS else name
        known = layer | given | context
        if option not in known:
            part, _, own = option.partition(".")
            return format_option(option, get_defaults(part, known.get(f"{part}.kind")).get(own))[1]
        return format_option(option, _parse_value(known[option], None))[1]

    for when, then in rules:
        if all(current(name) in values for name, values in when.items()):
            layer = layer | _expand_settings(then)
    return layer


def _can_combine(options: Options, given: Options) -> bool:
    """Return whether these parts can train on a conjunction. If not, they get its product."""
    return (
        given.get("combiner.kind") != "none"
        and options["head.kind"] not in ("planner", "skills")
        and options["relabeler.kind"] in ("counterfactual", "none")
    )


def _serialize_tasks(
    tasks: Any, world: World, splits: bool, missing: Any = None, forever: bool = False
) -> list[Any]:
    """Return `tasks` as JSON, so that a stored run needs no other file.

    A never-ending task becomes a finite one for each of its branches: a few laps of it.
    """
    if tasks is REQUIRED or (type(tasks) in (list, tuple) and not tasks):
        raise DfarlError("the given sampler needs tasks: pass --task or --tasks")

    def read(task: Any) -> list[FiniteTask]:
        if not forever:
            with open_task(task) as content:
                return [(parse_finite_task if splits else parse_task)(content, world, missing)]
        laps = as_forever(task, world, TRAINED_LAPS)
        if isinstance(laps, ForeverConjunction):
            return [laps.view]
        views = [laps.view, truncate_at_first_count(laps)]
        if get_traits(world).momentary or np.array_equal(views[0].table, views[1].table):
            views.pop()
        return [canonical(view._replace(state=start)) for view in views for start in laps.starts]

    found = []
    for task in tasks if type(tasks) in (list, tuple) else [tasks]:
        if isinstance(task, TaskList):
            found += [dfas for _, dfas in read_list(task, read)]
        else:
            found.append(read(task))
    return [to_json(dfa, world, exact=True) for dfas in found for dfa in dfas]


def _parse_vary(vary: Mapping[str, Any], options: Options) -> dict[str, tuple[float, ...]]:
    for name, values in vary.items():
        if name not in TRACED:
            raise DfarlError(f"only {', '.join(TRACED)} can vary within a run, not {name}")
        if isinstance(values, str) or not 0 < len(values) == len(
            {_parse_value(v, 0.0) for v in values}
        ):
            raise DfarlError(f"{name} needs one or more different values, not {values!r}")
    return {
        name: tuple(_parse_value(v, options[FLAGS[name].option]) for v in vary[name])
        for name in vary
    }


def _check_config(config: RunConfig) -> None:
    require_integer("patience", config.parts.learner.options["patience"], 0, 10**9)
    members = config.parts.run.seeds * math.prod(map(len, config.vary.values()))
    require_integer("the number of seeds times settings", members, 1, 100_000)
    build_hyper(config).check()
    for name, values in config.vary.items():
        for value in values:
            build_hyper(config, **{name: value}).check()
