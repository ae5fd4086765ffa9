"""Fits the layers that a spec lists."""
