"""The n-gram and recall tables of format 1, which no new model has. docs/format-1.md defines them.

The way in is `Architecture.old_tables`. It is None for any other model, which never imports this package.
"""
