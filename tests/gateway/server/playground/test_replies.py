"""What the playground shows of a reply, and the case that it saves from one."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support import wire
from tests.support.browser import accessibility_faults
from tests.support.commands import surecall
from tests.support.models import SEER, picture
from tests.support.playground import fact, load, paste, paste_in, playground, press, reply, run, send, type_in
from tests.support.processes import GRANITE
from tests.support.replies import BAD_TAGS, FAN_2, GOOD_TAGS
from tests.support.scripted import call, serving
from tests.support.templates import FOLDER
from tests.support.tools import FAN, TAGS, tool

COPY_IMAGE = """data => navigator.clipboard.write([new ClipboardItem({
  "image/png": new Blob([Uint8Array.from(atob(data), (char) => char.charCodeAt(0))], {type: "image/png"}),
})])"""


def paste_image(page):
    page.evaluate(COPY_IMAGE, base64.b64encode(picture("blue", (30, 30))).decode())
    page.locator("#draft").press("Control+v")


def evaluate(folder, url):
    """The status of `surecall eval`. It runs in a thread, since Playwright has this one's event loop."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(surecall, "eval", folder, "--url", url).result().exit_code


def save_case(page, folder):
    with page.expect_download() as download:
        press(page, "Save the case")
    download.value.save_as(case := folder / download.value.suggested_filename)
    return case


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    """A model that thinks, and whose fallback does not."""
    source = (FOLDER / "qwen3_thinking_2507.jinja").read_text()
    template = tmp_path_factory.mktemp("thinker") / "thinking.jinja"
    template.write_text(source.replace("<|im_end|>", "<|end_of_text|>").replace("<|im_start|>", "<|start_of_role|>"))
    spare = {"name": "spare", "source": GRANITE, "revision": "main"}
    with serving(chat_template=template, fallback="spare", others=[spare]) as model:
        yield model


def test_a_card_shows_its_own_changes_and_confidence(page, model):
    paste(page, [FAN, TAGS])
    type_in(page.locator("#draft"), "Speed 2.")
    for number, api in enumerate([*wire.APIS, "chat"]):
        model.say(f"{FAN_2}\n{BAD_TAGS}", GOOD_TAGS)
        page.get_by_label("API", exact=True).select_option(api)
        page.get_by_label("Stream").set_checked(is_streamed := number < 4)
        turn = run(page, reply(page), "Run again") if number else run(page, button="Send")
        expect(turn.locator(".repair")).to_contain_text("Repaired: an invalid call of set_tags")
        expect(turn.locator(".repair")).to_contain_text('at /tags: "a" is a duplicate' if is_streamed else "at /tags")
        fan, tags = (turn.get_by_role("region", name=f"Call of {name}") for name in ("set_fan", "set_tags"))
        expect(tags.locator(".changes td")).to_have_text(["/tags", '["a","a"]', '["a"]', "Repaired"])
        expect(fan.locator(".changes")).to_have_count(0)
        expect(fan.locator(".scores td")).to_have_text(["/speed", "0%", "The user", "The whole call", "0%", ""])


def test_reasoning_is_folded_away_and_sent_back(browser, thinker):
    with playground(browser, thinker.url) as page:
        for api in wire.APIS:
            thinker.say(f"Let me see.\n</think>\n\nOn it.\n{call('get_weather', city='Paris')}", "Hm.\n</think>\n\nHi.")
            press(page, "New conversation")
            page.get_by_label("API", exact=True).select_option(api)
            shown = {"generationConfig": {"thinkingConfig": {"includeThoughts": True}}}
            paste_in(page.locator("#fields"), shown if api == "gemini" else {"reasoning_effort": "high"})
            send(page, "Go.")
            expect(reply(page).locator(".text:visible")).to_have_text("On it.")
            reply(page).get_by_text("Reasoning", exact=True).click()
            expect(reply(page).locator(".text:visible")).to_have_text(["Let me see.", "On it."])
            run(page, button="Send result")
            assert "Let me see." in thinker.prompt()


def test_the_inspector_tells_of_restored_reasoning(browser, thinker):
    thinker.say(f"A hidden plan.\n</think>\n\n{call('get_weather', city='Paris')}", "Hm.\n</think>\n\nHi.")
    with playground(browser, thinker.url) as page:
        page.get_by_label("API", exact=True).select_option("gemini")
        expect(run(page, button="Send")).not_to_contain_text("A hidden plan.")
        turn = run(page, button="Send result")
        expect(fact(turn, "Reasoning restored")).to_have_text("in 1 earlier message")
        expect(turn.get_by_label("Prompt")).to_contain_text("A hidden plan.")


def test_a_fallback_is_named_and_its_prompt_is_shown(browser, thinker, monkeypatch):
    thinker.say("Fine.")
    monkeypatch.setattr(thinker.service.models.loaded[GRANITE].engine, "_engine", None)
    with playground(browser, thinker.url) as page:
        expect(page.locator("#banner")).to_contain_text("Its fallback is asked")
        turn = run(page, button="Send")
        expect(turn.locator(".fallback")).to_have_text(f"Fallback: {GRANITE} was unavailable, so spare answered.")
        expect(fact(turn, "Model")).to_have_text("spare")
        assert turn.get_by_label("Prompt").text_content() == thinker.prompt()
        assert not accessibility_faults(page)


def test_an_image_is_chosen_or_pasted_for_a_model_that_sees(browser, page):
    paste_image(page)
    expect(page.get_by_role("alert")).to_have_text("This model cannot see images.")
    page.locator("#model").select_option(GRANITE)
    expect(page.get_by_role("alert")).to_have_count(0)
    with serving(name=SEER) as model, playground(browser, model.url) as page:
        page.locator("#files").set_input_files({"name": "a.pdf", "mimeType": "application/pdf", "buffer": b"%PDF"})
        expect(page.get_by_role("alert")).to_have_text("a.pdf is not an image.")
        with page.expect_file_chooser() as chooser:
            press(page, "Add image")
        chooser.value.set_files({"name": "red.png", "mimeType": "image/png", "buffer": picture("red", (400, 20))})
        expect(page.get_by_alt_text("An attached image")).to_have_count(1)
        expect(page.get_by_role("alert")).to_have_count(0)
        paste_image(page)
        expect(page.get_by_alt_text("An attached image")).to_have_count(2)
        paste(page, "[]")
        run(page, button="Send")
        expect(page.locator(".user img").first).to_have_js_property("naturalWidth", 400)
        for api in wire.APIS[1:]:
            page.get_by_label("API", exact=True).select_option(api)
            run(page, reply(page), "Run again")
        assert [len(job.images) for job in model.jobs] == [2] * 4


@pytest.mark.parametrize("api", wire.APIS)
def test_a_turn_is_saved_as_a_case_with_its_call_corrected(page, model, tmp_path, api):
    model.say(call("find", where={"$gt": 1}))
    load(page, wire.body(api, "Over 2.", [tool("find", where={"type": "object"})]))
    press(run(page), "Save as case")
    box, prompt = page.get_by_label("What the model should give"), model.prompt()
    written = box.input_value()
    paste_in(box, written.replace("find", "seek"))
    press(page, "Save the case")
    expect(page.get_by_role("alert")).to_contain_text("one of the tools: find.")
    paste_in(box, written.replace("1", "2"))
    assert json.loads(save_case(page, tmp_path).read_text())["request"]["model"] == "gpt-4o"
    assert evaluate(tmp_path, model.url) == 1
    model.say(call("find", where={"$gt": 2}))
    assert evaluate(tmp_path, model.url) == 0
    assert model.prompt() == prompt


def test_a_case_that_eval_would_refuse_is_not_saved(page, model, tmp_path):
    model.say(lambda prompt: '{"speed": 3}' if "maximum of 3" in prompt else call("set_fan", speed=9))
    load(page, wire.body("chat", "Speed 9.", [FAN], "set_fan", stream=True))
    expect(turn := run(page)).to_contain_text("The call was refused")
    assert not accessibility_faults(page)
    press(turn, "Save as case")
    box = page.get_by_label("What the model should give")
    written = box.input_value()
    for mistake, complaint in [
        (written, "correct it first"),
        ({}, "Give an object"),
        ({"cals": []}, "Give an object"),
        ({"calls": {"name": "set_fan"}}, "Give calls as a list"),
        ({"calls": [{"name": "set_fan", "args": {}}]}, "Give calls as a list"),
    ]:
        paste_in(box, mistake)
        press(page, "Save the case")
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    paste_in(box, written.replace("9", "2"))
    save_case(page, tmp_path)
    model.say(FAN_2)
    assert evaluate(tmp_path, model.url) == 0


def test_a_case_holds_only_the_arguments_that_the_model_wrote(page, model, tmp_path):
    model.say(call("local_shell", command=["ls"]))
    paste(page, [{"type": "local_shell"}])
    press(run(page, button="Send"), "Save as case")
    expect(page.get_by_text("A case holds no headers")).to_be_hidden()
    save_case(page, tmp_path)
    assert evaluate(tmp_path, model.url) == 0


def test_a_coerced_turn_warns_that_its_case_is_not_coerced(page, model):
    ruled = tool("f", a={}, b={})
    ruled["function"]["parameters"] |= {"required": [], "not": {"required": ["b"]}}
    model.say(call("f", a=1, b=2))
    paste(page, [ruled])
    page.get_by_label("A value out of bounds").select_option("coerce")
    expect(turn := run(page, button="Send")).to_contain_text("Coerced")
    expect(turn).not_to_contain_text("0 more attempts")
    press(turn, "Save as case")
    expect(page.get_by_text("A case holds no headers")).to_be_visible()


def test_a_fallbacks_call_after_a_refused_one_is_saved_as_it_is(browser, tmp_path):
    spare = {"name": "spare", "source": GRANITE, "revision": "main"}
    settings = {"fallback": "spare", "fallback_on": ["refused"], "others": [spare]}
    with serving(**settings) as model, playground(browser, model.url) as page:
        for stream in (False, True):
            model.say(call("set_fan", speed=9), '{"speed": 3}', FAN_2)
            load(page, wire.body("chat", "Speed 9.", [FAN], "set_fan", stream=stream))
            turn = run(page)
            expect(turn.locator(".fallback")).to_contain_text("wrote an invalid call or answer, so spare answered.")
            press(turn, "Save as case")
            expected = json.loads(save_case(page, tmp_path).read_text())["expect"]
            assert expected == {"calls": [{"name": "set_fan", "arguments": {"speed": 2}}]}
