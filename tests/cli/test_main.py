from typer.testing import CliRunner

from extender.cli.main import build_app
from tests.cli.commands import fabricfit


def test_h_is_short_for_help():
    assert "explain" in fabricfit("-h")
    assert fabricfit("status", "-h") == fabricfit("status", "--help")


def test_a_shell_is_told_the_commands_and_their_flags():
    def completions(*words):
        asked = {"COMP_WORDS": " ".join(["fabricfit", *words]), "COMP_CWORD": str(len(words))}
        env = {"_FABRICFIT_COMPLETE": "complete_bash", **asked}
        return CliRunner().invoke(build_app([]), env=env, prog_name="fabricfit").stdout.split()

    assert completions("ex") == ["explain"]
    assert completions("demo", "--ra") == ["--racks"]
