"""The docs against the source. Their examples run on the real server, with scripted language models."""

import json
import re
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from gateway import config, errors
from gateway.service.metrics import Metrics
from tests.support.commands import documented_cases, surecall
from tests.support.models import TINY, picture
from tests.support.processes import ROOT
from tests.support.scripted import Scripted, call, running
from tests.support.tools import WEATHER, user

PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("docs/*.md"), ROOT / "README.md", ROOT / "CHANGELOG.md"]
)
FOR_ONE_MACHINE = [page for page in PAGES if page != "docs/kubernetes.md"]
"""That page's commands need a cluster, and its YAML is the chart's values."""
ADDRESS = "http://127.0.0.1:8000"

PROGRAMS = {
    "docs/agents.md": (["No."], ["True\n"]),
    "docs/api.md": (['{"city": "Oslo"}'], ["smolvlm 2000 ['chat', 'complete', 'see']", "\nOslo\n"]),
    "docs/choosing-a-model.md": ([], ["34,216 tokens"]),
    "docs/completions.md": ([[" Oslo."], "Red"], [" Oslo.\n'Red' -1.0\n"]),
    "docs/confidence.md": ([call("book_table", restaurant="Maaemo", guests=2)], ["'source': 'none'"]),
    "docs/development.md": ([], ["<call>\n"]),
    "docs/embeddings.md": ([], ["2 384\n384\n"]),
    "docs/extraction.md": ([], ["2 requests"]),
    "docs/gemini.md": ([call("get_weather", city="Oslo"), "It is 24."], ["Looking up Oslo\nIt is 24.\n"]),
    "docs/images.md": (["Red."], ["Red.\n"]),
    "docs/migrating.md": (["Hello."], ["Hello.\n" * 3]),
    "docs/schemas.md": ([], ["is a duplicate"]),
    "docs/troubleshooting.md": ([call("transfer", amount=2500), '{"amount": 1000}'], []),
}
"""For each page, what the model writes, and what its programs print besides the output that the page shows."""
ON_THE_REAL_MODEL = {"README.md", "docs/tool-loop.md"}
"""`tests/real/test_docs.py` runs these."""

COMMANDS = {
    "curl http://127.0.0.1:8000/health/ready": r'"ready": ?true',
    "curl http://127.0.0.1:8000/metrics": "surecall_config_ok 1",
    "curl http://127.0.0.1:8000/openapi.json": r'"openapi": ?"3\.1',
    "curl http://127.0.0.1:8000/v1/rerank": r'"results": ?\[\{"index": ?1,',
    "surecall --version": r"\d+\.\d+",
    "surecall check": "hermes",
    "surecall inspect": "== Prompt",
    "surecall key": r"sk-surecall-[\s\S]*sha256",
}
"""How a command starts, and a pattern for what it prints."""
IN_ORDER = {
    "docs/extraction.md": ('{"supplier": "Acme", "total": 80, "due": null}', ["results.jsonl: 2 ok", ""]),
    "docs/evaluation.md": ("You are welcome.", ["got 1 of 10 cases right", "could be noise", "(saved)"]),
}
"""For each page whose commands are run in order, what the model writes, and a part of what each command prints."""
NOT_RUN_HERE = (
    *("docker ", "SURECALL_API_KEY=... VALKEY_PASSWORD=", "surecall vllm Qwen/"),  # these need a GPU
    *(
        "scripts/test",
        "scripts/serve",
        "scripts/bench",
        "surecall serve",
    ),  # these install, or run until they are stopped
    "surecall pull",  # tests/gateway/service/test_pull.py
    *("surecall batch", "surecall eval", "grep -v"),  # each needs the files of the steps before it: see IN_ORDER
    "surecall report",  # tests/gateway/client/test_report.py
    *("export ANTHROPIC_", "claude"),  # tests/real/test_agents.py
)


def text_of(page):
    return (ROOT / page).read_text()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text_of(page), re.DOTALL | re.MULTILINE)


def prose(page):
    return re.sub(r"^```.*?^```", "", text_of(page), flags=re.DOTALL | re.MULTILINE)


def commands(pages=FOR_ONE_MACHINE):
    """A command goes on past a line's end inside quotes, or after a backslash."""
    found = (re.findall(r"(?:'[^']*'|\\\n|[^'\n])+", block) for page in pages for block in blocks(page, "sh"))
    return list(dict.fromkeys(command for block in found for command in block if not command.startswith("#")))


def rows(page, heading):
    """The cells of the first table under `heading`."""
    table = re.search(r"^\|---.*\n((?:\|.*\n)+)", text_of(page).split(f"\n## {heading}\n")[1], re.MULTILINE)[1]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


@pytest.fixture(scope="module")
def server():
    """It has the default model, and those that the pages on images and embeddings configure."""
    files = [text_of("models.yaml"), blocks("docs/images.md", "yaml")[0], blocks("docs/embeddings.md", "yaml")[0]]
    models = [model | {"engine": "embedded"} for file in files for model in yaml.safe_load(file)["models"]]
    handle = SimpleNamespace(engines=[])

    def engine_of(_, checkpoint, prompter):
        handle.engines.append(engine := Scripted())
        engine.tokenizer, engine.supports_images = checkpoint.tokenizer, checkpoint.processor is not None
        return engine

    with running(config.Config(models=models), engine_of, handle):
        yield handle


@pytest.mark.parametrize("page", PROGRAMS)
def test_a_pages_programs_run(server, page, tmp_path, monkeypatch, capsys):
    scripts, expected = PROGRAMS[page]
    for engine in server.engines:
        engine.say(*scripts)
    monkeypatch.chdir(tmp_path)
    Path("photo.png").write_bytes(picture(size=(400, 20)))
    exec("\n".join(blocks(page, "python")).replace(ADDRESS, server.url), {"__name__": "example"})
    printed, shown = capsys.readouterr().out, re.findall(r"it prints:\n\n```text\n(.*?)```", text_of(page), re.DOTALL)
    assert expected or shown
    for part in (*expected, *shown):
        assert part in printed


def test_every_program_is_run():
    assert {page for page in PAGES if blocks(page, "python")} == {*PROGRAMS, *ON_THE_REAL_MODEL}
    assert all(len(blocks(page, "python")) == 1 for page in ON_THE_REAL_MODEL)


@pytest.mark.parametrize("command", [command for command in commands() if not command.startswith(NOT_RUN_HERE)])
def test_a_command_runs(server, command, tmp_path, monkeypatch):
    patterns = [pattern for start, pattern in COMMANDS.items() if command.startswith(start)]
    assert patterns, "add it to COMMANDS"
    (tmp_path / "request.json").write_text(json.dumps({"messages": user("Hi."), "tools": [WEATHER]}))
    monkeypatch.chdir(tmp_path)
    if command.startswith("surecall "):  # a new process would spend seconds on its imports
        result = surecall(*shlex.split(command, comments=True)[1:])
        assert result.exit_code == 0, result.output
        printed = result.output
    else:
        printed = subprocess.check_output(["bash", "-c", command.replace(ADDRESS, server.url)], text=True)
    assert re.search(patterns[0], printed)


@pytest.mark.parametrize("page", IN_ORDER)
def test_a_pages_commands_run_in_order(server, page, tmp_path, monkeypatch):
    script, expected = IN_ORDER[page]
    for engine in server.engines:
        engine.say(script)
    monkeypatch.chdir(tmp_path)
    documented_cases(tmp_path)
    exec("\n".join(blocks(page, "python")), {})
    for command, part in zip(commands([page]), expected, strict=True):
        if command.startswith("surecall "):
            run = surecall(*shlex.split(command.replace(TINY, "gpt-4o"))[1:], "--url", server.url)
            assert part in run.stdout, run.output
        else:
            run = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
            assert (run.stdout, run.stderr) == (part, "")
    assert not any(path.read_text() for path in tmp_path.glob("review.*"))


@pytest.mark.parametrize("page", [page for page in FOR_ONE_MACHINE if blocks(page, "yaml") and page not in IN_ORDER])
def test_yaml_examples_load(page, tmp_path):
    """One without models is part of a file."""
    for name in ("fullchain.pem", "key.pem"):
        (tmp_path / name).touch()
    for example in blocks(page, "yaml"):
        given = yaml.safe_load(example)
        (tmp_path / "models.yaml").write_text(example + ("" if "models" in given else "models: [{name: m}]\n"))
        assert config.read(tmp_path / "models.yaml").model_fields_set == {*given, "models"}


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    def resolves(link):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        if not (anchor and target.exists()):
            return target.exists()
        headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
        return anchor in (re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)

    links = re.findall(r"]\((?!https?:)([^)]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    assert [link for link in links if not resolves(link)] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if f"]({page})" not in text_of("README.md")] == ["README.md"]


@pytest.mark.parametrize(
    ("page", "heading", "section"),
    [
        ("docs/configuration.md", "The file", config.Config),
        ("docs/configuration.md", "Models", config.ModelConfig),
        ("docs/configuration.md", "Keys", config.KeyConfig),
        ("docs/configuration.md", "Recording", config.RecordConfig),
        ("docs/configuration.md", "TLS", config.TlsConfig),
        ("docs/configuration.md", "Audit", config.AuditConfig),
        ("docs/configuration.md", "Limits", config.Limits),
        ("docs/large-requests.md", "Tool selection", config.SelectionConfig),
    ],
)
def test_settings_have_their_documented_names_and_defaults(page, heading, section):
    in_words = {"source": "The name", "sampling": "The model's", "limits": "See below"}

    def default(name, field):
        if field.is_required():
            return "Required"
        value = field.get_default(call_default_factory=True)
        return in_words.get(name, "None" if value in (None, []) else value)

    documented = {
        name.strip("`"): yaml.safe_load(cell.strip("`")) if cell.startswith("`") else cell
        for name, cell, _ in rows(page, heading)
    }
    assert documented == {name: default(name, field) for name, field in section.model_fields.items()}


def test_every_error_code_is_documented_with_its_status():
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type) and issubclass(kind, errors.GatewayError)]
    documented = {(int(s), code) for s, codes in rows("docs/api.md", "Errors") for code in re.findall("`(.*?)`", codes)}
    assert documented == {(kind.status, kind.code) for kind in kinds}


def test_every_metric_is_documented():
    documented = {row[0].strip("`").removesuffix("_total") for row in rows("docs/monitoring.md", "Metrics")}
    assert documented == {metric.name for metric in Metrics().registry.collect() if metric.name.startswith("surecall_")}
