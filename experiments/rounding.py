"""Emulates on a CPU the default precision of a GPU's matrix products (TensorFloat-32)."""

import contextlib
from unittest import mock

import jax
import jax.numpy as jnp
from jax._src.interpreters import mlir  # JAX has no public way to read a lowering rule

EXPONENT_BITS, MANTISSA_BITS = 8, 10
FULL_PRECISION = (jax.lax.Precision.HIGHEST,) * 2


def round_operand(operand):
    if operand.dtype != jnp.float32:
        return operand
    return jax.lax.reduce_precision(operand, EXPONENT_BITS, MANTISSA_BITS)


def multiply_rounded(*operands, **params):
    params["precision"] = FULL_PRECISION
    return jax.lax.dot_general_p.bind(*map(round_operand, operands), **params)


@contextlib.contextmanager
def emulate_tf32():
    """Round the operands of every product that is compiled inside, gradients' included."""
    rules, primitive = mlir._platform_specific_lowerings["cpu"], jax.lax.dot_general_p
    exact, rounded = rules[primitive], mlir.lower_fun(multiply_rounded, multiple_results=False)

    def lower_product(context, *operands, **params):
        rule = exact.rule if params["precision"] == FULL_PRECISION else rounded
        return rule(context, *operands, **params)

    jax.clear_caches()
    try:
        with mock.patch.dict(rules):
            mlir.register_lowering(primitive, lower_product, platform="cpu")
            yield
    finally:
        jax.clear_caches()
