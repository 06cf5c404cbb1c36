import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The directory of NIST problems, tables with R's results, and irregular input files."""
    default = Path(__file__).parents[2] / "shared" / "data"
    data_directory = Path(os.environ.get("LR_JAX_REFERENCE_DATA", default))
    if not data_directory.is_dir():
        pytest.skip("no reference data: set LR_JAX_REFERENCE_DATA to its directory")
    return data_directory


@pytest.fixture
def compilations():
    """A list that grows by one with each compilation."""
    events = []

    def record_event(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)
