"""The command line. Every figure is simulated: the hosts share this machine, and most jobs are stand-ins."""

from __future__ import annotations

import argparse

from benchmarks.cluster import slots, throughput, tuning


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.cluster", description=__doc__)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("driver", help=throughput.__doc__)
    command.add_argument("jobs", nargs="*", type=int, default=[500, 5000])
    command.add_argument("--real", action="store_true", help="compile and check each job, with no stand-ins")
    command.set_defaults(run=lambda given: throughput.measure(given.jobs, given.real))
    command = commands.add_parser("slots", help=slots.__doc__)
    command.add_argument("count", nargs="?", type=int, default=256, help="each takes about 50 MB")
    command.set_defaults(run=lambda given: slots.measure(given.count))
    command = commands.add_parser("tune", help=tuning.__doc__)
    command.add_argument("seconds", nargs="?", type=float, default=60)
    command.set_defaults(run=lambda given: tuning.measure(given.seconds))
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
