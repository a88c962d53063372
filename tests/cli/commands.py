"""Runs the fabricfit command inside the test's own process."""

from typer.testing import CliRunner

from extender.cli.main import build_app


def fabricfit(*arguments, exit_code=0):
    """What it prints. A mistake of the user's is raised as a UserError."""
    words = [str(each) for each in arguments]
    result = CliRunner().invoke(build_app(words), words, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.stdout
