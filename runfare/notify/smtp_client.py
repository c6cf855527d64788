"""An SMTP connection with one deadline. smtplib times each read alone, so a dripping server holds it for ever."""

import smtplib
import socket
import ssl
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress

from runfare.config.settings import Channel
from runfare.notify.failure import SendError
from runfare.notify.network import trust

DEADLINE_SECONDS = 20.0

_SECONDS_FOR_ONE_ADDRESS = 6.0  # a host may have several, and the first may be unreachable


class Client(smtplib.SMTP):
    def __init__(self, channel: Channel) -> None:
        # Given no name, smtplib would look this machine's up in DNS.
        super().__init__(local_hostname=socket.gethostname(), timeout=DEADLINE_SECONDS)
        self.tls = None if channel.security == "none" else trust(ssl.create_default_context(), channel)
        self._host = channel.host  # which starttls() checks the certificate against
        self._channel = channel
        self._line: socket.socket | None = None
        self._is_cut = False

    @contextmanager
    def deadline(self) -> Iterator[None]:
        """Closes the connection afterwards, and raises SendError if time ran out."""
        timer = threading.Timer(DEADLINE_SECONDS, self._cut)
        timer.start()
        try:
            with closing(self):
                yield
        except OSError as error:
            if self._is_cut or isinstance(error, TimeoutError) or isinstance(error.__context__, TimeoutError):
                raise SendError(self._timeout_problem()) from None
            raise
        finally:
            timer.cancel()
            if self._line:
                self._line.close()

    def _get_socket(self, host: str, port: int, timeout: float) -> socket.socket:
        connection = _connect(host, port)
        connection.settimeout(timeout)
        self._line = connection.dup()  # TLS takes the original over
        if self._is_cut:
            self._cut()
        if "." not in self.local_hostname:  # strict servers want a full name, or else the address
            address = connection.getsockname()[0]
            self.local_hostname = f"[IPv6:{address}]" if ":" in address else f"[{address}]"
        if self.tls and self._channel.security == "tls":
            return self.tls.wrap_socket(connection, server_hostname=host)
        return connection

    def _cut(self) -> None:
        self._is_cut = True
        if self._line:
            with suppress(OSError):
                self._line.shutdown(socket.SHUT_RDWR)

    def _timeout_problem(self) -> str:
        if self._line is None:
            return "no connection to the mail server in time; check host and port, and for a firewall"
        wants_tls = self._channel.port == 465 and self._channel.security != "tls"
        hint = '; port 465 needs security = "tls"' if wants_tls else ""
        return f"the mail server did not finish within {DEADLINE_SECONDS:g} s{hint}"


def _connect(host: str, port: int) -> socket.socket:
    """On a thread that can be left behind, because nothing interrupts a name look-up."""
    connection: Future[socket.socket] = Future()

    def connect() -> None:
        try:
            connection.set_result(socket.create_connection((host, port), _SECONDS_FOR_ONE_ADDRESS))
        except Exception as error:
            connection.set_exception(error)

    threading.Thread(target=connect, daemon=True).start()
    return connection.result(DEADLINE_SECONDS)
