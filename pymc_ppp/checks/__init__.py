"""The checks of ``check``: one family a file, their registry, their scoring and their ranking."""
