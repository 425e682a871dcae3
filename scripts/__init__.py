"""Scripts that make files for the package."""
