"""Scripts that measure charlm. Run each from the repository root, as `python -m benchmarks.NAME DATA`."""
