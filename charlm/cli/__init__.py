"""The command line: thin modules, each with one or a few commands. Typer and Rich are imported only here."""
