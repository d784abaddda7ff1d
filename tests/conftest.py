import contextlib
import gc
import io
import os
import tempfile

import hypothesis
import pytest

# Subprocesses inherit these. The cache is new for each test run and never the user's own.
os.environ["JAX_PLATFORMS"] = os.environ.get("DFARL_TEST_PLATFORMS", "cpu")
if "PYTEST_XDIST_WORKER" not in os.environ:
    CACHE = tempfile.TemporaryDirectory(prefix="dfarl-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = os.environ.get("DFARL_TEST_CACHE", CACHE.name)
    os.environ["XDG_STATE_HOME"] = CACHE.name
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
# The programs here are tiny and run once or twice, so optimising them costs more than it saves.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true "
    "--xla_llvm_enable_alias_scope_metadata=false --xla_llvm_enable_noalias_metadata=false "
    "--xla_cpu_parallel_codegen_split_count=1"
)
os.environ["JAX_INCLUDE_FULL_TRACEBACKS_IN_LOCATIONS"] = "false"
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
os.environ["JAX_NUM_CPU_DEVICES"] = "1"
# Tracing makes many small objects, and the collector would keep walking JAX's caches for them.
gc.set_threshold(200_000, 50, 1000)

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cli():
    """Runs the command line in this process, and returns (exit code, output, error output)."""
    from dfarl.cli import main

    def run(*arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            code = main([str(argument) for argument in arguments])
        return code, out.getvalue(), err.getvalue()

    return run
