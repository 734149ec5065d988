"""The command line."""

from __future__ import annotations

import argparse
from pathlib import Path

from benchmarks.devices import booted, fitting, ranking, through_ssh
from farm.tune.ranking import MEASURES

_NAMES = ["blur", "conv_relu", "harris", "hist_eq", "iir_blur", "matmul", "sobel_u8", "unsharp", "max_filter", "resize"]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.devices")
    commands = parser.add_subparsers(required=True)
    commands.add_parser("arm", help=booted.__doc__).set_defaults(run=lambda given: booted.check())
    command = commands.add_parser("ssh", help=through_ssh.__doc__)
    command.add_argument("names", nargs="*", default=_NAMES)
    command.set_defaults(run=lambda given: through_ssh.measure(given.names))
    command = commands.add_parser("rank", help=ranking.__doc__)
    command.add_argument("folder", type=Path, help="where the winners are kept")
    command.add_argument("sources", nargs="*", type=Path, metavar="FILE", help="the default is the unseen operations")
    command.add_argument("--core", required=True, help="this machine's, as LLVM names it")
    command.add_argument("--budget", type=float, default=30)
    command.add_argument("--only", choices=MEASURES, help="tune by this, and stop")
    command.set_defaults(
        run=lambda given: ranking.measure(given.folder, given.sources, given.core, given.budget, given.only)
    )
    command = commands.add_parser("fit", help=fitting.__doc__)
    command.add_argument("folder", type=Path, help="where the traces and timings are kept")
    command.add_argument("--core", required=True, help="this machine's, as LLVM names it")
    command.add_argument("--pipelines", type=int, default=32)
    command.add_argument("--only-traces", action="store_true", help="which need no quiet machine")
    command.set_defaults(run=lambda given: fitting.fit(given.folder, given.pipelines, given.core, given.only_traces))
    given = parser.parse_args()
    given.run(given)


if __name__ == "__main__":
    main()
