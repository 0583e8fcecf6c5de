import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["PREFECT_SERVER_ANALYTICS_ENABLED"] = "false"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if "SPFUSION_REAL_DATA" not in os.environ:
        pytest.skip("SPFUSION_REAL_DATA is not set")
    return Path(os.environ["SPFUSION_REAL_DATA"]).resolve()
