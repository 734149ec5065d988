"""The command line."""

from __future__ import annotations

import argparse

from benchmarks.devices import booted


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.devices")
    commands = parser.add_subparsers(required=True)
    commands.add_parser("arm", help=booted.__doc__).set_defaults(run=lambda given: booted.check())
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
