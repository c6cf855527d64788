"""A stand-in for a Slack incoming webhook that enforces Slack's limits. Serve it as a Loopback route:

slack = Slack()
url = serve({slack.path: slack}).url + slack.path
"""

import re
import time

from tests.support.loopback import Reply

_MARKUP = re.compile(r"<([^>]*)>")


class Slack:
    path = "/services/T000/B000/hookSecret4Tests"

    def __init__(self, seconds_between=1.0):
        self.messages = []  # accepted
        self.violations = []  # limits broken, in words
        self.script = []  # Replies given, in order, before any message is accepted again
        self.outage = None  # a Reply given to every request while it is set
        self._seconds_between = seconds_between
        self._quiet_until = 0.0

    def __call__(self, request):
        if time.monotonic() < self._quiet_until:
            self.violations.append("too soon")
            return Reply("rate_limited", 429, {"Retry-After": 1})
        if self.outage:
            return self.outage
        if self.script:
            reply = self.script.pop(0)
            self._quiet_until = time.monotonic() + float(reply.headers.get("Retry-After", 0))
            return reply
        if broken := broken_limits(request.json):
            self.violations += broken
            return Reply("invalid_blocks", 400)
        self.messages.append(request.json)
        self._quiet_until = time.monotonic() + self._seconds_between
        return Reply("ok")

    @property
    def texts(self):
        return [message_text(message) for message in self.messages]


def message_text(message):
    return "\n".join(block["text"]["text"] for block in message["blocks"])


def broken_limits(message):
    blocks = message.get("blocks", [])
    broken = []
    if not 0 < len(message.get("text", "")) <= 40_000:
        broken.append("no fallback text, or too much")
    if len(blocks) > 50:
        broken.append(f"{len(blocks)} blocks")
    for block in blocks:
        text = block["text"]["text"]
        if not 0 < len(text) <= {"header": 150, "section": 3000}[block["type"]]:
            broken.append(f"a {block['type']} of {len(text)} characters")
        if block["type"] == "header" and block["text"]["type"] != "plain_text":
            broken.append("a header that is not plain text")
    return broken


def live_markup(message):
    """What Slack would turn into a mention or a link."""
    return _MARKUP.findall(message["text"] + "\n" + message_text(message))
