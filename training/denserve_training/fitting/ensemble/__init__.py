"""Fits the default network."""
