import os
import sysconfig

import pytest

from tests.processes import free_port


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A user's environment, in which Prefect has a new home and knows of no server."""
    clean = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    return clean | {
        "PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"],
        "DO_NOT_TRACK": "1",
        "PREFECT_HOME": str(tmp_path_factory.mktemp("prefect")),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_API_PORT": str(free_port()),
        "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "5",
    }
