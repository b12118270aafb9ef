"""Runs the command line in this process."""

from stepform.cli import main


def run(*arguments):
    return main([*map(str, arguments), "--quiet"])
