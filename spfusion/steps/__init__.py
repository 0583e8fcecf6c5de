"""The pipeline's steps: path in, path out."""
