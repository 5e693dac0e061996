"""The manual's commands, examples and links."""

import itertools
import re
import shlex
import subprocess
import sys

import pytest
import typer
from docs_helpers import ROOT, read_code_blocks
from typer.testing import CliRunner

import funduscope
from funduscope.cli import app

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# Overrides `exists=True` on every Typer parameter, since a property precedes instance attributes.
MISSING_PATHS_ALLOWED = property(lambda self: False, lambda self, value: None)


def find_block_commands():
    """Yield the arguments of each command in a code block, with `a|b` and `[...]` expanded."""
    for page in PAGES:
        code = "\n".join(read_code_blocks(page, "(?!python).*")).replace("\\\n", " ")
        for line in re.findall(r'(?:^ *|&& |uv run |--wrap ")funduscope ([a-z-].*)$', code, re.M):
            line = line.removesuffix('"') if line.count('"') % 2 else line
            arguments = shlex.split(re.sub(r"\[(-[^]]*)](\.\.\.)?", r"\1", line), comments=True)
            alternatives = (
                argument.split("|") if re.fullmatch(r"[\w|]+", argument) else [argument]
                for argument in arguments
            )
            yield from map(shlex.join, itertools.product(*alternatives))


def find_inline_commands():
    for page in PAGES:
        yield from re.findall(r"`funduscope\s([^`]+)`", page.read_text("utf-8"))


def resolve_subcommand(line):
    """Return the subcommand that `line` names, and its remaining arguments."""
    arguments, command = shlex.split(line), typer.main.get_command(app)
    while hasattr(command, "commands") and arguments and not arguments[0].startswith("-"):
        command = command.commands[arguments.pop(0)]
    return command, arguments


def test_api_examples_run(tmp_path):
    script = "\n".join(read_code_blocks(ROOT / "docs/api.md", "python"))
    assert "analyze_many" in script
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("line", sorted(set(find_block_commands())))
def test_block_commands_parse(line, monkeypatch):
    """Options, values and required arguments are valid. The example paths need not exist."""
    monkeypatch.setattr(typer.models.ParameterInfo, "exists", MISSING_PATHS_ALLOWED, raising=False)
    command, arguments = resolve_subcommand(line)
    try:
        assert command.make_context("funduscope", arguments).args == []
    except typer.Exit as early_exit:  # --help and --version
        assert early_exit.exit_code == 0


@pytest.mark.parametrize("line", sorted(set(find_inline_commands())))
def test_inline_commands_name_existing_options(line):
    command, arguments = resolve_subcommand(line)
    options = {
        name for parameter in command.params for name in parameter.opts + parameter.secondary_opts
    }
    assert {argument for argument in arguments if argument.startswith("-")} <= options | {"--help"}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_link_targets_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_ci_runs_the_test_command_of_the_readme():
    _, test_line = read_code_blocks(ROOT / "README.md")[0].splitlines()
    ci_script = (ROOT / ".ci/run").read_text("utf-8").replace("pip install -q", "pip install")
    assert set(test_line.split(" && ")) <= set(ci_script.splitlines())


def test_version_is_consistent():
    version = funduscope.__version__
    assert CliRunner().invoke(app, ["--version"]).output == f"funduscope {version}\n"
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {version}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
