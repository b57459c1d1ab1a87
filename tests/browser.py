"""Chromium, driven through its DevTools pipe. conftest.py offers the fixture to all."""

import itertools
import json
import os
import shutil
import subprocess

import pytest

# Chromium takes its DevTools commands on descriptor 3 and answers on 4. No name resolves.
LAUNCH = """exec "$0" --headless --no-sandbox --disable-gpu --disable-background-networking \
    --host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE 127.0.0.1' --remote-debugging-pipe \
    --user-data-dir="$1" 3<&0 4>&1 </dev/null >/dev/null 2>&1"""
BOXES = """[...document.querySelectorAll(%s)].map(element => {
    const box = element.getBoundingClientRect();
    return {...box.toJSON(), text: element.textContent,
            cx: box.x + box.width / 2, cy: box.y + box.height / 2};
})"""


class Browser:
    def __init__(self, process):
        self.process, self.numbers = process, itertools.count(1)
        self.session, self.events = {}, []
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **tab, flatten=True)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        number = next(self.numbers)
        command = {"id": number, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while (message := self.read()).get("id") != number:
            self.events.append(message)
        return message["result"]

    def read(self):
        text = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "Chromium has ended"
            text += byte
        return json.loads(text)

    def open(self, page, width=1280):
        """`page` is a file or a URL."""
        screen = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **screen)
        self.events.clear()
        self.call("Page.navigate", url=page if isinstance(page, str) else page.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.events.append(self.read())

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        return reply["result"]["value"]

    def boxes(self, selector):
        return self.value(BOXES % json.dumps(selector))

    def point_at(self, selector):
        self.value(f"document.querySelector({json.dumps(selector)}).scrollIntoView(false) || 0")
        box = self.boxes(selector)[0]
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=box["cx"], y=box["cy"])


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no chromium")
    command = ["timeout", "120", "sh", "-c", LAUNCH, chromium, tmp_path_factory.mktemp("profile")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Browser(process)  # it ends when its pipe is closed
