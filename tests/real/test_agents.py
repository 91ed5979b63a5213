"""Real coding agents read a file, edit it and run a command, for a scripted model behind the real gateway."""

import os
import re
import shutil
import socketserver
import subprocess
import threading
from itertools import pairwise
from pathlib import Path

import pytest

from gateway.api.replying.report import ReplyReport
from tests.support.processes import ROOT
from tests.support.scripted import call, serving

pytestmark = pytest.mark.slow
PACKAGES = ROOT / ".venv-tools/node_modules"
TASK, UPPER, DONE = "Change the greeting.", "tr a-z A-Z < note.txt", "The greeting is changed."


@pytest.fixture(scope="module")
def model():
    with serving(context=200_000) as engine:
        yield engine


@pytest.fixture
def omitted(monkeypatch):
    """Every entry that a reply's `x-surecall-omitted` held."""
    entries, texts = set(), ReplyReport.texts

    def recorded(notes):
        entries.update(filter(None, texts(notes).get("omitted", "").split(", ")))
        return texts(notes)

    monkeypatch.setattr(ReplyReport, "texts", recorded)
    return entries


@pytest.fixture
def run(tmp_path):
    """Runs a client with an empty home. A proxy of our own stands for every host but the gateway, and answers none."""
    home, folder, asked = tmp_path / "home", tmp_path / "work", []
    for made in (home, folder):
        made.mkdir()
    (folder / "note.txt").write_text("hello world\n")

    class Refuse(socketserver.StreamRequestHandler):
        def handle(self):
            asked.append(self.rfile.readline())

    def run(line, **settings):
        address = f"http://127.0.0.1:{proxy.server_address[1]}"
        env = {"HOME": str(home), "PATH": f"{Path(shutil.which('node')).parent}{os.pathsep}{os.defpath}"}
        env |= {"HTTP_PROXY": address, "HTTPS_PROXY": address, "NO_PROXY": "127.0.0.1", "DO_NOT_TRACK": "1"}
        ran = subprocess.run(
            line, cwd=folder, env=env | settings, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=200
        )
        assert (ran.returncode, asked) == (0, []), ran.stdout + ran.stderr
        return ran.stdout

    run.home, run.folder = home, folder
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Refuse) as proxy:
        threading.Thread(target=proxy.serve_forever).start()
        yield run
        proxy.shutdown()


def script(model, *calls):
    """Each call in turn, and then the answer. A request without tools, as for a title, gets a word."""

    def next_step(prompt):
        return [*calls, DONE][prompt.count("</tool_response>")] if "<tools>" in prompt else "Greeting"

    model.say(next_step)


def check_prefixes(model):
    """Each prompt of the tool loop starts with the one before, so an engine computes no history twice."""
    loop = [prompt for prompt in map(model.prompt, range(len(model.jobs))) if "<tools>" in prompt]
    assert len(loop) > 1
    for before, after in pairwise(loop):
        assert after[: len(before)] == before


def check(model, run, printed):
    check_prefixes(model)
    prompt = max(map(model.prompt, range(len(model.jobs))), key=len)
    read, _, ran = re.findall(r"(?s)<tool_response>(.*?)</tool_response>", prompt)
    assert ("hello world" in read, "GOODBYE WORLD" in ran) == (True, True), prompt[-3000:]
    assert (run.folder / "note.txt").read_text() == "goodbye world\n"
    assert DONE in printed


def claude_code(model, run):
    settings = re.search(r"```sh\n(export ANTHROPIC.*?)\nclaude", (ROOT / "docs/clients.md").read_text(), re.DOTALL)[1]
    env = dict(re.findall(r"(\w+)=(\S+)", settings.replace("http://127.0.0.1:8000", model.url)))
    return run([PACKAGES / ".bin/claude", "-p", TASK, "--allowedTools", "Read,Edit,Bash"], **env)


def test_claude_code(model, run, omitted):
    note = str(run.folder / "note.txt")
    edit = call("Edit", file_path=note, old_string="hello", new_string="goodbye")
    script(model, call("Read", file_path=note), edit, call("Bash", command=UPPER))
    check(model, run, claude_code(model, run))
    assert omitted <= {"deferred_tools=1"}  # a placeholder of its own, which is never to be called


def test_claude_code_finds_a_tool_and_keeps_its_prompt(model, run):
    read = call("Read", file_path=str(run.folder / "note.txt"))
    script(model, read, call("ToolSearch", query="select:NotebookEdit", max_results=1), read)
    assert DONE in claude_code(model, run)
    check_prefixes(model)
    assert '"name": "NotebookEdit"' in model.prompt().partition("<tool_response>")[2]


def codex(model, run, *options, provider="Surecall"):
    settings = re.search(r"```toml\n(.*?)```", (ROOT / "docs/clients.md").read_text(), re.DOTALL)[1]
    settings = settings.replace("http://127.0.0.1:8000", model.url).replace('"Surecall"', f'"{provider}"')
    (run.home / "config.toml").write_text(settings)
    line = [PACKAGES / ".bin/codex", "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", *options, TASK]
    return run(line, CODEX_HOME=str(run.home), SURECALL_API_KEY="unused")


def test_codex(model, run, omitted):
    patch = "*** Begin Patch\n*** Update File: note.txt\n@@\n-hello world\n+goodbye world\n*** End Patch\n"
    script(
        model,
        call("exec_command", cmd="cat note.txt"),
        call("apply_patch", input=patch),
        call("exec_command", cmd=UPPER),
    )
    check(model, run, codex(model, run))
    assert omitted <= {"hosted_tools=1; name=web_search"}


def test_codex_has_its_history_compacted_where_it_takes_the_server_for_openais(model, run):
    def next_step(prompt):
        if "write a summary" in prompt:
            return "The note was read."
        return DONE if "The note was read." in prompt else call("exec_command", cmd="cat note.txt")

    model.say(next_step)
    assert DONE in codex(model, run, "-c", "model_auto_compact_token_limit=1000", provider="OpenAI")
    assert "summary of the conversation so far:\nThe note was read." in model.prompt()


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
def test_the_vercel_ai_sdk(model, run, omitted, api):
    edit = call("edit", path="note.txt", before="hello", after="goodbye")
    script(model, call("read", path="note.txt"), edit, call("run", command=UPPER))
    line = ["node", Path(__file__).with_name("ai_sdk_loop.mjs"), model.url, api]
    check(model, run, run(line, PACKAGES=str(PACKAGES)))
    assert omitted == set()
