"""Plain words for the errors of a connection to another service."""

import os
import socket
import ssl

import httpx


def describe(error: BaseException) -> str:
    """Name the cause of a network error, without the address that its own text contains."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, TimeoutError | httpx.TimeoutException):
            return "no answer in time"
        if isinstance(cause, httpx.UnsupportedProtocol):
            return "the URL's protocol is not http or https"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return "the server's certificate is not trusted, has expired or is for another name"
        if isinstance(cause, ssl.SSLError):
            return "the TLS handshake failed"
        if isinstance(cause, socket.gaierror):
            return "the host name does not resolve"
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno).lower()
        cause = (
            cause.exceptions[0] if isinstance(cause, ExceptionGroup) else cause.__cause__ or cause.__context__
        )
    return "the connection broke before a whole answer came"
