import gc
import os

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

# Test traffic stays on loopback, so no proxy may stand in its way.
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]

SLOW_FIRST = ["timelines", "common/transports", "farcheck", "deploy", "simulation", "scheduler/web"]
"""Folders whose files take long or wait on the clock. Left to the end, they would leave the cores idle."""


def pytest_collection_modifyitems(items):
    def turn(item):
        turns = (n for n, folder in enumerate(SLOW_FIRST) if item.nodeid.startswith(f"tests/{folder}/"))
        return next(turns, len(SLOW_FIRST))

    items.sort(key=turn)


def pytest_collection_finish():
    """Keep the modules and the collected tests out of every later garbage collection."""
    gc.collect()
    gc.freeze()
