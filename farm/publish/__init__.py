"""Turns built libraries into packages, and uploads them."""
