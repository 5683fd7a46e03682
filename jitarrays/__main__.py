"""`python -m jitarrays`: a demonstration, or a look at this machine's backends."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable

from jitarrays import demo
from jitarrays.testing import conformance

# Each tells whether all went well.
COMMANDS: dict[str, Callable[[], bool]] = {
    "demo": demo.run,
    "info": conformance.info,
    "selftest": conformance.selftest,
}


def main() -> int:
    """Run the command that the arguments name."""
    parser = argparse.ArgumentParser(
        prog="python -m jitarrays",
        epilog="\n".join(f"{name:10}{command.__doc__}" for name, command in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", nargs="?", default="demo", choices=COMMANDS)
    return 0 if COMMANDS[parser.parse_args().command]() else 1


if __name__ == "__main__":
    sys.exit(main())
