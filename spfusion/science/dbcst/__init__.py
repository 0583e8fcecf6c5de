"""The DBCS-T network. It needs only torch and NumPy."""
