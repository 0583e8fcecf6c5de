"""Spectro-polarimetric image fusion and segmentation."""
