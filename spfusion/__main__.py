"""The ``spfusion`` program, and ``python -m spfusion``."""

import gc

from spfusion.steps.host import tune_process


def main() -> None:
    """Run the command line in a process of its own."""
    tune_process()
    from spfusion.cli import app

    try:
        app.main()
    finally:
        gc.freeze()  # Or Python would spend a second on its way out, looking for garbage.


if __name__ == "__main__":
    main()
