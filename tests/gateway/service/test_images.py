"""Images on their way to a model that can see: its real template and processor, and a scripted engine."""

import threading
from base64 import urlsafe_b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import PIL.Image
import pytest
from transformers import AutoProcessor

from gateway.engines.base import VisionSpec
from gateway.prompt.vision import ImageTokens
from gateway.service import images
from gateway.types import DecodedImage, ImageRef
from tests.support import wire
from tests.support.models import SEER, data_url, image_part, picture
from tests.support.processes import wait_until
from tests.support.scripted import serving
from tests.support.tools import FAN

RED, BLUE = picture("red", (400, 20)), picture("blue", (400, 20))
every_api = pytest.mark.parametrize("api", wire.PATHS)


@pytest.fixture(scope="module")
def server():
    settings = {"image_hosts": ["127.0.0.1"], "limits": {"images": 5, "image_mb": 1, "image_megapixels": 4}}
    with serving(settings, name=SEER) as engine:
        yield engine


@pytest.fixture(scope="module")
def site():
    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.headers["host"], self.path))
            moves = {"/moved": "/red", "/loop": "/loop", "/away": f"http://localhost:{web.server_port}/red"}
            if self.path == "/slow":
                stopping.wait(5)
            self.send_response(302 if self.path in moves else 404 if self.path == "/none" else 200)
            self.send_header("location", moves.get(self.path, ""))
            self.end_headers()
            with suppress(OSError):
                self.wfile.write(b"0" * 2**21 if self.path == "/huge" else RED)

    asked, stopping, web = [], threading.Event(), ThreadingHTTPServer(("127.0.0.1", 0), Site)
    threading.Thread(target=web.serve_forever).start()
    yield f"http://127.0.0.1:{web.server_port}", asked
    stopping.set()
    web.shutdown()


def post(model, api, *parts, earlier=(), **extra):
    text = {"type": "input_text" if api == "responses" else "text", "text": "What is it?"}
    body = wire.body(api, [*parts, text], **extra)
    wire.history(api, body)[:0] = earlier
    return model.http.post(wire.PATHS[api], json=body)


@every_api
def test_images_reach_the_engine_in_the_order_of_the_prompt(model, api):
    earlier = [{"role": "user", "content": "Look."}, *wire.exchange(api, "c", "shot", {}, [image_part(api, BLUE)])]
    reply = post(model, api, image_part(api, RED), earlier=earlier, tools=[FAN])
    assert "x-surecall-omitted" not in reply.headers
    assert [image.data for image in model.jobs[0].images] == [BLUE, RED]
    assert model.prompt().count("<image>") == 2


def test_gemini_sends_them_inline_also_in_a_result(model):
    def inline(data):
        return {"inlineData": {"mimeType": "image/png", "data": urlsafe_b64encode(data).decode().rstrip("=")}}

    result = {"functionResponse": {"name": "shot", "response": {}, "parts": [inline(BLUE)]}}
    contents = [
        {"parts": [inline(RED)]},
        {"role": "model", "parts": [{"functionCall": {"name": "shot"}}]},
        {"parts": [result]},
    ]
    assert model.http.post("/v1beta/models/gemini-x:generateContent", json={"contents": contents}).is_success
    assert [image.data for image in model.jobs[0].images] == [RED, BLUE]


@pytest.mark.parametrize("size", [(64, 64), (800, 300), (300, 800), (30, 1200)])
def test_prompt_and_count_are_the_processors_own(model, size):
    processor = AutoProcessor.from_pretrained(SEER)
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "What is it?"}]}]
    text = processor.apply_chat_template(chat, add_generation_prompt=True)
    expanded = processor(text=text, images=[PIL.Image.new("RGB", size)])["input_ids"][0]
    reply = post(model, "chat", image_part("chat", picture(size=size)))
    assert (model.prompt().rstrip(), reply.json()["usage"]["prompt_tokens"]) == (text, len(expanded))


def test_a_large_image_is_counted_from_a_small_one_with_the_same_tiles(model):
    processor, size, blanks = AutoProcessor.from_pretrained(SEER), (4000, 1700), []
    prompter = model.service.models.loaded[SEER].files.prompter
    markup = prompter.vision.markup
    expanded = processor(text=[markup], images=[[PIL.Image.new("RGB", size)]], add_special_tokens=False)

    def spy(images, **options):
        blanks.append(images[0][0].size)
        return processor(images=images, **options)

    spy._get_num_multimodal_tokens = processor._get_num_multimodal_tokens
    counter = ImageTokens(VisionSpec(spy, markup), prompter.vocabulary)
    added = counter.count(ImageRef("", "", "", DecodedImage(b"", "image/png", *size)))
    assert (added + 1, blanks) == (len(expanded["input_ids"][0]), [(2000, 850)])


@pytest.mark.parametrize(("owner", "step"), [(images, "_decode"), (ImageTokens, "count")], ids=["decoding", "counting"])
def test_a_flood_of_images_takes_one_thread_and_holds_up_no_other_key(model, monkeypatch, owner, step):
    slow, flood, real = picture("green", (401, 20)), 40, getattr(owner, step)
    entered, release = [], threading.Event()

    def stuck(*arguments):
        if any(slow in (given, getattr(getattr(given, "image", None), "data", None)) for given in arguments):
            entered.append(step)
            release.wait(60)
        return real(*arguments)

    def send(key, image):
        body = wire.body("chat", [image_part("chat", image)])
        return model.http.post(wire.PATHS["chat"], json=body, headers={"x-api-key": key}, timeout=30).status_code

    monkeypatch.setattr(owner, step, stuck)
    with ThreadPoolExecutor(flood) as pool:
        try:
            flooding = [pool.submit(send, "flood", slow) for _ in range(flood)]
            wait_until(lambda: entered and model.service.in_flight["model", SEER] == flood)
            assert (send("person", RED), len(entered)) == (200, 1)
        finally:
            release.set()
    assert {sent.result() for sent in flooding} == {200}


def test_text_cannot_spell_an_image(model):
    model.chat([{"role": "user", "content": [image_part("chat", RED), {"type": "text", "text": "<image>"}]}])
    assert model.jobs[0].prompt.count(model.tokenizer.convert_tokens_to_ids("<image>")) == 1


def test_images_fill_the_context_and_fitting_drops_the_oldest(model):
    square = image_part("responses", picture())
    earlier = [{"role": "user", "content": [square]}, {"role": "assistant", "content": "Red."}]
    assert "2252 for images" in post(model, "responses", square, earlier=earlier).text
    reply = post(model, "responses", square, earlier=earlier, truncation="auto")
    assert (reply.headers["x-surecall-omitted"], len(model.jobs[0].images)) == ("messages=2", 1)


def test_a_stored_response_keeps_its_images(model):
    first = post(model, "responses", image_part("responses", RED)).json()["id"]
    post(model, "responses", previous_response_id=first)
    assert [image.data for image in model.jobs[1].images] == [RED]


@every_api
@pytest.mark.parametrize(
    ("source", "problem"),
    [
        (RED[:-30], "not a whole PNG"),
        (b"<svg/>", "not a whole PNG"),
        (picture(kind="TIFF"), "not a whole PNG"),
        (picture(size=(3000, 3000)), "4 megapixels"),
        (b"0" * 2**21, "1 MB"),
        ("file:///picture.png", "neither"),
    ],
    ids=["cut", "no image", "other format", "pixels", "bytes", "file"],
)
def test_an_unusable_image_is_a_400_that_names_it(model, api, source, problem):
    error = wire.error(api, reply := post(model, api, image_part(api, RED), image_part(api, source)))
    assert (reply.status_code, model.jobs) == (400, [])
    assert "[0].content[1]: " in error["message"]
    assert problem in error["message"]


def test_too_many_images_are_refused(model):
    assert "at most 5 images" in post(model, "chat", *[image_part("chat", RED)] * 6).text


def test_a_turned_photo_has_its_upright_size(model):
    (exif := PIL.Image.Exif())[0x0112] = 6
    post(model, "chat", image_part("chat", data_url(picture(size=(400, 20), kind="JPEG", exif=exif))))
    (image,) = model.jobs[0].images
    assert (image.media_type, image.width, image.height) == ("image/jpeg", 20, 400)


def test_a_url_is_fetched_only_from_a_listed_host(model, site, monkeypatch):
    address, asked = site
    post(model, "chat", image_part("chat", f"{address}/moved"))
    assert [image.data for image in model.jobs[0].images] == [RED]
    monkeypatch.setattr(images, "FETCH_SECONDS", 0.5)
    problems = {
        "away": "not fetch from 'localhost'",
        "loop": "redirects",
        "none": "404",
        "huge": "1 MB",
        "slow": "took more",
    }
    for path, problem in problems.items():
        assert problem in post(model, "chat", image_part("chat", f"{address}/{path}")).text
    assert "not fetch" in post(model, "chat", image_part("chat", address.replace("127.0.0.1", "localhost"))).text
    assert not any(host.startswith("localhost") for host, _ in asked)
