"""Descriptors of single atoms."""
