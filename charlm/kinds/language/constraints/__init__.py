"""Sampling under --suffix, --contains, --min-length and --regex. It is imported only when one is given."""
