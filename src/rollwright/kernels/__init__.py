"""Compiled float32 routines for small networks. They need the `fast` extra; see `compiler.obstacle`."""
