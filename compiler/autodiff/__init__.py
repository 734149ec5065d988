"""Reverse-mode differentiation, from one Algorithm to another. Start at `gradient`, and then `backward`."""
