"""Counts the kernels and the data-dependent loops of a compiled program, from its HLO text."""

import re
from typing import NamedTuple

# Instructions that only name, alias or pack buffers. Every other one launches a kernel or a copy.
FREE_OPCODES = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "fusion-done"}
_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) \(.*?\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_OPCODE = re.compile(r" = .*? ([a-z][a-z-]*)\(")
_CALLEES = re.compile(r"(?:condition|body|to_apply|_computations?)=(\{.*?\}|%[^,\s]+)")
_TRIP_COUNT = re.compile(r'"known_trip_count":\{"n":"(\d+)"')


class KernelCounts(NamedTuple):
    kernels: int
    dynamic_loops: int


def count_loop_kernels(
    hlo_text: str, scope: str, excluded_scopes: tuple[str, ...] = ()
) -> KernelCounts:
    """Count one iteration of the loop directly inside `jax.named_scope(scope)`.

    The loops of `excluded_scopes` are left out. An inner loop with a data-dependent trip count
    counts as one iteration, and a conditional as its largest branch.
    """
    computations = {name: body.splitlines() for _, name, body in _COMPUTATION.findall(hlo_text)}

    def count_callees(line: str) -> list[KernelCounts]:
        names = re.findall(r"%([^,\s}]+)", " ".join(_CALLEES.findall(line)))
        return [_add_counts(list(map(count_instruction, computations[name]))) for name in names]

    def count_instruction(line: str) -> KernelCounts:
        opcode = _OPCODE.search(line)[1]
        if opcode not in ("while", "conditional", "call"):
            return KernelCounts(int(opcode not in FREE_OPCODES), 0)
        if any(_is_loop_of(line, name) for name in excluded_scopes):
            return KernelCounts(0, 0)
        callees = count_callees(line)
        if "xla_cpu_small_call" in line:  # a small loop, compiled into one kernel
            return callees[0]._replace(kernels=1)
        if opcode != "while":
            return max(callees)
        if trip_count := _TRIP_COUNT.search(line):
            return _add_counts(callees[1:] * int(trip_count[1]))  # XLA skips the condition
        return _add_counts([*callees, KernelCounts(0, 1)])

    (loop,) = (
        line for lines in computations.values() for line in lines if _is_loop_of(line, scope)
    )
    return count_callees(loop)[1]


def _is_loop_of(line: str, scope: str) -> bool:
    return " while(" in line and bool(re.search(rf'[/(]{scope}\)*/while"', line))


def _add_counts(counts: list[KernelCounts]) -> KernelCounts:
    return KernelCounts(sum(x.kernels for x in counts), sum(x.dynamic_loops for x in counts))
