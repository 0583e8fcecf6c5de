"""Sub-pixel registration of a capture's frames."""
