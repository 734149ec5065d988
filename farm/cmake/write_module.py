"""What farm_add_python_module() runs: `python write_module.py NAME FOLDER MANIFEST`."""

import sys

from farm.project import UsageError
from farm.publish.module import write_module

if __name__ == "__main__":
    try:
        for warning in write_module(*sys.argv[1:]).warnings:
            print(f"farm: {warning}", file=sys.stderr)
    except UsageError as error:
        sys.exit(f"farm: {error}")
