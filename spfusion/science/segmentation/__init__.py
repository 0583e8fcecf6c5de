"""Class maps, with and without labels."""
