import sys
from pathlib import Path

# `benchmarks` is not installed with the product.
sys.path.append(str(Path(__file__).parents[2]))
