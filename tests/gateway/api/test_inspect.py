import json
import re
import subprocess

from tests.support.processes import SURECALL
from tests.support.tools import TAGS, user


def test_inspect_shows_what_the_server_sends(model, tmp_path):
    body = {"model": "gpt-4o", "messages": user("Grüße"), "tools": [TAGS]}
    (tmp_path / "request.json").write_text(json.dumps(body, indent=1), "utf-8-sig", newline="\r\n")
    printed = subprocess.check_output([SURECALL, "inspect", "request.json"], cwd=tmp_path, text=True)
    model.http.post("/v1/chat/completions", json=body)
    (job,) = model.jobs
    assert re.search(r"== Format\nhermes", printed)
    assert f"== Prompt ({len(job.prompt)} tokens)\n{model.prompt()}\n" in printed
    assert job.grammar in printed
    assert "set_tags: #/properties/tags: uniqueItems" in printed
