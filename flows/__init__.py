"""Prefect flows over the pipeline's steps."""

import os

# Prefect reports to outside hosts unless it is told otherwise before it is imported.
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
