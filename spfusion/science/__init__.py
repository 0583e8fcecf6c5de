"""The method: xarray in, xarray out, no files."""
