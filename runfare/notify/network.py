"""What HTTP and SMTP share: whom to trust, and connection failures in words."""

import socket
import ssl

from runfare.config.settings import Channel
from runfare.notify.failure import SendError


def trust(context: ssl.SSLContext, channel: Channel) -> ssl.SSLContext:
    """Add the channel's own certificate authority, if it has one."""
    if channel.ca_file:
        try:
            context.load_verify_locations(channel.ca_file)
        except OSError as error:
            why = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
            raise SendError(f"cannot use ca_file {channel.ca_file}: {why}") from None
    return context


def connection_problem(error: BaseException) -> str:
    """Worded from the kinds of error alone: a library's own text may quote the address."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            why = "it is for another host name" if "mismatch" in cause.verify_message else cause.verify_message
            remedy = "for a private authority, set ca_file or SSL_CERT_FILE"
            return f"the server's TLS certificate is not trusted ({why}); {remedy}"
        if isinstance(cause, ssl.SSLError):
            return f"the TLS handshake failed ({cause.reason}); check that this port speaks TLS"
        if isinstance(cause, socket.gaierror):
            return "the host name was not found"
        if isinstance(cause, ConnectionRefusedError):
            return "the connection was refused; check the host and port"
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__ or cause.__context__
    reason = error.strerror if isinstance(error, OSError) else None
    return f"the connection failed ({reason or type(error).__name__})"
