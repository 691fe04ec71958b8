"""The page at /, and pages of other sites, in headless Chromium."""

import http.server
import math
import shutil
import threading

from playwright.sync_api import expect, sync_playwright

from tests.clients.harness import TIMEOUT, Server
from tests.clients.sdk_harness import QUESTION, SdkCase

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


class OtherSite(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<p>Another site</p>")

    def log_message(self, *_):
        pass


class PageTest(SdkCase):
    def setUp(self):
        super().setUp()
        playwright = self.enterContext(sync_playwright())
        # One name leads to loopback, as after DNS rebinding, and no other name leads anywhere.
        rules = "MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[f"--host-resolver-rules={rules}", "--no-proxy-server"],
        )
        self.addCleanup(browser.close)
        self.page = browser.new_page()
        self.page.set_default_timeout(1000 * TIMEOUT)
        expect.set_options(timeout=1000 * TIMEOUT)

    def open_chat(self, **added):
        """Opens the page and enters the key. `added` joins each request, to steer the model."""
        self.requests = []

        def steer(route):
            self.requests.append(route.request.post_data_json)
            route.continue_(post_data=self.requests[-1] | added)

        self.page.route("**/v1/chat/completions", steer)
        self.page.goto(self.url)
        self.page.get_by_label("API key").fill("secret")
        self.page.get_by_label("API key").press("Tab")
        expect(self.page.locator("h1")).to_have_text("tiny")

    def say(self, text):
        answers = self.page.locator(".assistant").count()
        self.page.get_by_label("Message").fill(text)
        self.page.get_by_label("Message").press("Enter")
        expect(self.page.locator(".assistant")).to_have_count(answers + 1)
        expect(self.page.locator("#send")).to_have_text("Send")
        return self.page.locator(".assistant").last

    def test_shows_thinking_text_probabilities_and_speed(self):
        sampling, _ = self.brief_thinking()
        expected = self.over_grpc(
            messages=QUESTION, thinking=True, max_tokens=200, logprobs=0, **sampling
        )
        urls = []
        self.page.on("request", lambda request: urls.append(request.url))
        self.open_chat(**sampling)
        self.page.get_by_label("Most tokens").fill("200")
        self.page.locator("#thinking").select_option("on")
        answer = self.say("Name a river.")
        self.assertEqual(answer.locator(".thinking").text_content(), expected.reasoning)
        self.assertEqual(answer.locator(".text").text_content(), expected.text)
        titles = answer.locator(".token").evaluate_all("all => all.map(x => x.title)")
        self.assertEqual(
            [title.split("%")[0] for title in titles],
            [f"{100 * math.exp(x.logprob):.1f}" for x in expected.logprobs],
        )
        self.assertRegex(
            answer.locator(".speed").text_content(),
            rf"^{len(titles)} tokens.* the first after \d+ ms, \d+ of {expected.finish.prompt_tokens} prompt",
        )
        self.say("Another.")
        self.assertEqual(
            [message["content"] for message in self.requests[-1]["messages"]],
            ["Name a river.", expected.text, "Another."],
        )
        self.assertEqual([url for url in urls if not url.startswith(self.url)], [])

    def test_markup_stays_text_and_an_error_is_shown(self):
        self.open_chat(guided_choice=[MARKUP])
        self.page.locator("#thinking").select_option("off")
        self.assertEqual(self.say(MARKUP).locator(".text").text_content(), MARKUP)
        self.assertEqual(self.page.locator(".user").text_content(), MARKUP)
        self.assertEqual(
            (self.page.locator("main img, main b").count(), self.page.title()),
            (0, "tiny"),
        )
        self.page.get_by_label("Most tokens").fill("0")
        expect(self.say("Again.").locator(".error")).to_contain_text("max_tokens")

    def test_another_site_cannot_drive_a_server_without_a_key(self):
        site = self.enterContext(
            http.server.ThreadingHTTPServer(("127.0.0.1", 0), OtherSite)
        )
        threading.Thread(target=site.serve_forever).start()
        self.addCleanup(site.shutdown)
        origin = f"http://127.0.0.1:{site.server_port}"
        closed, opened = (
            Server(self),
            Server(self, "--allow-origin", f"{origin.upper()}/"),
        )

        def post(url, content_type, mode="cors"):
            return self.page.evaluate(
                """([url, type, mode]) => fetch(url + "/v1/completions", {
                     method: "POST", mode, headers: {"Content-Type": type},
                     body: '{"prompt": "a", "max_tokens": 1}'}).then(r => r.status, () => "blocked")""",
                [url, content_type, mode],
            )

        self.page.goto(origin)
        self.assertEqual(post(f"http://{opened.http_address}", "application/json"), 200)
        self.assertEqual(
            post(f"http://{closed.http_address}", "application/json"), "blocked"
        )
        post(
            f"http://{closed.http_address}", "text/plain", "no-cors"
        )  # What a form can send.
        closed.await_calls("INVALID_ARGUMENT", 1)
        self.assertEqual(
            self.page.goto(f"http://rebound.test:{closed.ports[2]}/").status, 403
        )
        self.assertEqual(post("", "application/json"), 403)
        self.assertEqual(closed.metric("steps_total"), 0)
