"""Noise estimation and BM3D."""
