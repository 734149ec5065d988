"""From loops over blocks and threads to kernels, for every kind of GPU alike. `kernels.py` gives the order."""
