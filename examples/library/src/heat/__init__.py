"""Heat flow through a material that varies from place to place."""

from heat._kernels import conduct, set_num_threads

__all__ = ["conduct", "set_num_threads", "simulate"]


def simulate(heat, conductivity, steps):
    """Takes NumPy arrays or PyTorch tensors. It is stable for conductivities up to 1."""
    for _ in range(steps):
        heat = conduct(heat, conductivity, 0.2)
    return heat
