"""All that only files of format 1 need."""
