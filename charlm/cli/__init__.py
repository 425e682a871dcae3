"""The command line: one thin module for each command. Typer and Rich are imported only here."""
