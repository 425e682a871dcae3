def scan_path() -> str:
    """The kernels in use: "avx512", "avx2", "portable", or "numpy" without the extension."""
    return "numpy"
