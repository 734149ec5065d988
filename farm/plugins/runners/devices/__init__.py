"""Runners for phones and boards. Start at `runner`.

A task's process (`client`) asks a process that holds the one connection (`__main__`, `service`, `link`). That commands
a small program on the device (`agent`), which runs the harness.
"""
