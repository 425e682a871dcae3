"""Where the first release documented `scan_path`."""

from charlm.layers import scan_path

__all__ = ["scan_path"]
