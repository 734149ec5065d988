"""Measures farm's work through ssh, and checks it on an ARM system that qemu boots."""
