"""Headless Chromium, driven through its DevTools pipe."""

import base64
import json
import os
import shutil
import socket
import subprocess

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]
DRAWN = """new Promise(function poll(resolve) {
    const waiting = [...document.querySelectorAll(".chart:not([data-state=drawn])")];
    const inView = waiting.some(node => {
        const box = node.getBoundingClientRect();
        return box.bottom > 0 && box.top < innerHeight && box.width > 0;
    });
    inView ? setTimeout(poll, 20, resolve) : resolve();
})"""


class Browser:
    def __init__(self, profile):
        names = ("chromium", "chromium-browser", "google-chrome")
        program = next(filter(None, map(shutil.which, names)), None)
        assert program, "The report's tests need Chromium on PATH (apt install chromium)."
        flags = [*FLAGS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(120)
        with theirs:  # Chromium reads commands from descriptor 3 and answers on 4.
            self._process = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4>&0 </dev/null', "sh", program, *flags],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        self._unread = b""
        self._calls = 0
        self._session = {}
        self.problems = []
        self.requests = []
        self._loaded = False
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Network", "Log"):
            self.call(f"{domain}.enable")

    def close(self):
        self._socket.close()  # Chromium exits at the end of its pipe.
        try:
            self._process.wait(10)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def open(self, path, width=1280, height=900, *, touch=False, dark=False, fragment=""):
        """Load a report, and wait until the charts in view are drawn."""
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": touch}
        self._load("about:blank")  # Or an address that differs only after # would load nothing.
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Emulation.setTouchEmulationEnabled", enabled=touch)
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self.call("Emulation.setEmulatedMedia", features=[scheme])
        self.problems, self.requests = [], []
        self._load(path.as_uri() + fragment)
        self.evaluate(DRAWN)

    def _load(self, url):
        self._loaded = False
        self.call("Page.navigate", url=url)
        while not self._loaded or self.evaluate("location.href") != url:
            self._receive()

    def scroll_to(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView()")
        self.evaluate(DRAWN)

    def wait_for(self, selector):
        self.wait_until(f"document.querySelector({json.dumps(selector)})")

    def wait_until(self, condition):
        again = "setTimeout(poll, 20, resolve)"
        self.evaluate(
            f"new Promise(function poll(resolve) {{ ({condition}) ? resolve() : {again} }})"
        )

    def evaluate(self, script):
        reply = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        return reply["result"].get("value")

    def texts(self, selector):
        nodes = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{nodes}.map(node => node.textContent.trim())")

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def box(self, selector):
        node = f"document.querySelector({json.dumps(selector)})"
        return self.evaluate(f"{node}.getBoundingClientRect().toJSON()")

    def middle(self, selector):
        box = self.box(selector)
        return {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}

    def hover(self, selector):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **self.middle(selector))

    def press(self, selector):
        """With real mouse events, which reach only what is in view and on top."""
        self.hover(selector)
        place = self.middle(selector) | {"button": "left", "clickCount": 1}
        for event in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=event, **place)

    def touch(self, selector, up=0):
        """A tap, or a swipe of so many pixels."""
        start = self.middle(selector)
        # To wait for an answer from a busy page would make a long press of it.
        self._send("Input.dispatchTouchEvent", type="touchStart", touchPoints=[start])
        for moved in range(20, up + 1, 20):
            point = {"x": start["x"] - moved / 4, "y": start["y"] - moved}
            self.call("Input.dispatchTouchEvent", type="touchMove", touchPoints=[point])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])

    def type(self, selector, text):
        """In place of what the field holds."""
        self.evaluate(f"document.querySelector({json.dumps(selector)}).select()")
        self.call("Input.insertText", text=text)

    def screenshot(self, path):
        self.evaluate(DRAWN)
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def _send(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._socket.sendall(json.dumps(message).encode() + b"\0")

    def call(self, method, **params):
        self._send(method, **params)
        while (reply := self._receive()).get("id") != self._calls:
            pass
        assert "error" not in reply and "exceptionDetails" not in reply["result"], reply
        return reply["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            chunk = self._socket.recv(1 << 20)
            assert chunk, "Chromium exited."
            self._unread += chunk
        raw, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(raw)
        method, params = message.get("method"), message.get("params", {})
        assert method != "Runtime.exceptionThrown", params
        if method == "Page.loadEventFired":
            self._loaded = True
        elif method == "Network.requestWillBeSent":
            self.requests.append(params["request"]["url"])
        elif "error" in (params.get("type"), params.get("entry", {}).get("level")):
            self.problems.append(params)
        return message
