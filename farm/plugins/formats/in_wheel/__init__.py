"""The Python that calls a wheel's libraries. Each wheel holds a copy of this folder, so it imports nothing of farm."""
