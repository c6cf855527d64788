"""One installation, with a keyed provider, a price file, three channels and a heartbeat, each holding a secret."""

import os
import shutil
from contextlib import ExitStack, closing

import duckdb

from benchmarks.faults.forked import Forked
from tests.support.alerts import WORKLOAD_TOML
from tests.support.daemon import DaemonProcess, OneGpuRunpod, wait_for
from tests.support.loopback import Loopback
from tests.support.mail import PASSWORD, MailServer, free_port, mail_part
from tests.support.providers import KEY
from tests.support.slack import Slack

WEBHOOK_PATH = "/hooks/webhookSecret4TheFaultRun"
HEARTBEAT_PATH = "/ping/heartbeatSecret4TheFaultRun"
SECRETS = [KEY, PASSWORD, *(path.rpartition("/")[2] for path in (Slack.path, WEBHOOK_PATH, HEARTBEAT_PATH))]


class Rig:
    def __init__(self, folder):
        self.folder, self.data_dir = folder, folder / "data"
        self.cleanup = ExitStack()
        self.runpod, self.slack, self.mail = OneGpuRunpod(self._serve), Slack(seconds_between=0), MailServer(folder)
        self.webhook_alerts = []  # alerts that the webhook accepted
        self.webhook_fault = None
        self.receiver = self._serve({Slack.path: self.slack, WEBHOOK_PATH: self._webhook, HEARTBEAT_PATH: "OK"})
        self.env = os.environ | {
            "RUNFARE_OFFLINE": "1",
            "RUNFARE_CONFIG": str(folder / "runfare.toml"),
            "RUNFARE_DATA_DIR": str(self.data_dir),
            "RUNPOD_API_KEY": KEY,
        }
        self._daemons, self._outputs, self._mail_texts, self._moves = [], [], [], 0

    def __enter__(self):
        self.cleanup.enter_context(self.mail)
        return self

    def __exit__(self, *_):
        self.cleanup.close()

    def configure(self, every="0.3s", quotes_every="2s"):
        (self.folder / "quotes.csv").write_text("provider,gpu,usd_per_gpu_hour\nacme,H100 SXM,20\n")
        (self.folder / "runfare.toml").write_text(f"""
            collect = ["runpod", "quotes"]
            heartbeat_url = "{self.receiver.url}{HEARTBEAT_PATH}"
            sources.runpod = {{ base_url = "{self.runpod.url}", every = "{every}", timeout = "8s" }}
            sources.quotes = {{ kind = "file", path = "quotes.csv", every = "{quotes_every}" }}
            [notify.slack]
            url = "{self.receiver.url}{Slack.path}"
            [notify.webhook]
            url = "{self.receiver.url}{WEBHOOK_PATH}"
            {self.mail.toml()}
            {WORKLOAD_TOML}
        """)

    def move_price(self):
        """By enough for an alert, to a price that no other move has. Returns how that alert begins."""
        self._moves += 1
        self.runpod.usd_per_hour = round((3 if self.runpod.usd_per_hour >= 5 else 5) + self._moves / 1000, 3)
        return f"job: the run now costs ${self.runpod.usd_per_hour * 100:.2f}"

    def received(self):
        """The text of each message that each channel has accepted; for the webhook, of each alert."""
        for mail in self.mail.mails[len(self._mail_texts) :]:
            self._mail_texts.append(" ".join(mail_part(mail, "plain").split()))
        return {
            "slack": self.slack.texts,
            "email": self._mail_texts,
            "webhook": [alert["title"] for alert in self.webhook_alerts],
        }

    def times_received(self, words):
        return {channel: sum(words in text for text in texts) for channel, texts in self.received().items()}

    def wait_until_received(self, words, seconds=60):
        wait_for(
            lambda: all(self.times_received(words).values()), lambda: f"{words}: {self.times_received(words)}", seconds
        )

    def start(self, *arguments):
        return Forked(arguments, self.env, self.folder / "output.txt")

    def finish(self, process):
        """The exit code and all that was printed."""
        self._outputs.append(process.communicate(timeout=300)[0])
        return process.returncode, self._outputs[-1]

    def run(self, *arguments):
        return self.finish(self.start(*arguments))

    def daemon(self):
        started = DaemonProcess(self.folder, "--debug", "--listen", str(free_port()), env=self.env)
        self._daemons.append(self.cleanup.enter_context(started))
        return started

    def health(self, daemon):
        status, body = daemon.get("/healthz")
        self._outputs.append(body)
        return status

    def snapshot(self):
        """As any DuckDB client opens it."""
        return duckdb.connect(str((self.data_dir / "prices.duckdb").resolve()), read_only=True)

    def query(self, sql):
        with self.snapshot() as connection:
            return connection.sql(sql).fetchall()

    def store_copy(self):
        """Looking at a copy leaves whatever a crash left behind for runfare itself to deal with."""
        copy = self.folder / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()
        for file in self.data_dir.glob("store.duckdb*"):
            shutil.copy(file, copy)
        return duckdb.connect(str(copy / "store.duckdb"))

    def search_for_secrets(self):
        self.run("status", "--debug")
        with self.store_copy() as store:  # DuckDB compresses text, so searching the file is not enough
            tables = store.sql("SELECT schema_name, table_name FROM duckdb_tables()").fetchall()
            rows = [str(store.sql(f"FROM {schema}.{table}").fetchall()) for schema, table in tables]
        places = {
            "logs and outputs": [*self._outputs, *(daemon.log for daemon in self._daemons)],
            "tables": rows,
            "files": [file.read_text("latin-1") for file in self.data_dir.rglob("*") if file.is_file()],
            "messages": [str(message) for message in (*self.slack.messages, *self.webhook_alerts, *self.mail.mails)],
        }
        for place, texts in places.items():
            leaked = [secret for secret in SECRETS for text in texts if secret in text]
            assert not leaked, f"{leaked[0]} is in the {place}"
        return "no secret in " + ", ".join(f"{len(texts)} {place}" for place, texts in places.items())

    def _serve(self, routes):
        return self.cleanup.enter_context(closing(Loopback(routes)))

    def _webhook(self, request):
        if self.webhook_fault:
            return self.webhook_fault(request)
        self.webhook_alerts += request.json["alerts"]
        return "ok"
