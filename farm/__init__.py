"""A compiler and build farm for fast image and tensor pipelines."""

__version__ = "0.1.0"
