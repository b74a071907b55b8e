"""Policies that take turns in shuffled blocks: whose turn it is, and the verdict. Nothing here plays."""
