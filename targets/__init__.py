"""The built-in target plugins, reached only through entry points."""
