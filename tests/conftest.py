"""The whole suite runs under strict promotion, on four CPU devices."""

import gc
import os

import jax
import pytest
from hypothesis import HealthCheck, settings

# The suite's time goes into compiling. `XLA_FLAGS= python -m pytest` compiles as users' programs do.
os.environ.setdefault(
    "XLA_FLAGS",
    "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes --xla_cpu_parallel_codegen_split_count=1",
)
jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def small_heap():
    """JAX's leak check collects garbage after many a trace, which is slow unless old objects are set aside."""
    gc.freeze()
    yield
    gc.collect()


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Run a test with JAX's default float type set to each of the two."""
    with jax.enable_x64(request.param == "float64"):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def one_device(monkeypatch):
    """The choices made for one CPU, where no batch can be sharded. Use shapes that no other test has compiled."""
    monkeypatch.setattr(jax, "device_count", lambda: 1)


@pytest.fixture
def lenient():
    """JAX's default settings, for tests that run other libraries' code."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield
