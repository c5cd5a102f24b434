import gc
import os

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

# Test traffic stays on loopback, so no proxy may stand in its way.
for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
    del os.environ[name]


def pytest_collection_finish():
    """Keep the modules and the collected tests out of every later garbage collection."""
    gc.collect()
    gc.freeze()
