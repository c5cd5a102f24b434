"""Plain-text email over SMTP."""

import asyncio
from contextlib import suppress
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

import aiosmtplib

from common.clock import SECOND
from common.model.spec import Tls
from common.network_errors import describe
from scheduler.alerts.notify.channels.base import TIMEOUT, ChannelMessage, DeliveryError
from scheduler.alerts.notify.channels.tls import client_context
from scheduler.alerts.notify.formatting import compose, plain_text
from scheduler.config.channels import Email

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


async def send(settings: Email, message: ChannelMessage) -> None:
    try:
        await _submit(settings, _write(settings, message))
    except aiosmtplib.SMTPRecipientsRefused as error:
        permanent = all(refusal.code >= 500 for refusal in error.recipients)
        raise DeliveryError("the mail server refused every recipient", permanent=permanent) from None
    except aiosmtplib.SMTPResponseException as error:
        about = "the login" if isinstance(error, aiosmtplib.SMTPAuthenticationError) else "the message"
        permanent = error.code >= 500
        raise DeliveryError(
            f"the mail server refused {about} with code {error.code}",
            permanent=permanent,
            rejected=permanent and isinstance(error, aiosmtplib.SMTPDataError),
        ) from None
    except OSError as error:
        raise DeliveryError(describe(error)) from None
    except aiosmtplib.SMTPException:
        raise DeliveryError("the mail server offers no STARTTLS or no login", permanent=True) from None


def _write(settings: Email, message: ChannelMessage) -> EmailMessage:
    title, paragraphs = compose(message.events, message.public_url)
    mail = EmailMessage()
    mail["From"] = settings.sender
    mail["To"] = ", ".join(settings.to)
    mail["Subject"] = "[farcheck] " + title.replace("=?", "= ?")  # an encoded word can hide a line break
    mail["Date"] = formatdate(message.sent_at / SECOND)
    mail["Message-ID"] = f"<{message.id}@farcheck>"
    mail["Auto-Submitted"] = "auto-generated"
    mail.set_content(plain_text(paragraphs), cte="quoted-printable")
    return mail


async def _submit(settings: Email, mail: EmailMessage) -> None:
    client = await _connect(settings)
    try:
        await client.send_message(mail)
        with suppress(aiosmtplib.SMTPException, OSError):  # The server has the mail.
            await client.quit()
    finally:
        client.close()


async def _connect(settings: Email) -> aiosmtplib.SMTP:
    url, tls = urlsplit(settings.url), settings.tls
    if url.scheme == "smtps":
        return await _open(settings, tls or Tls(), start_tls=False)
    if url.username or settings.username or (tls and tls.verify):
        # A password crosses a network only under TLS.
        required = bool(tls) or url.hostname not in _LOOPBACK
        return await _open(settings, tls or Tls(), start_tls=required or None)
    # Whoever could forge a certificate could also hide the offer of STARTTLS. So insisting on a good
    # certificate here would protect nothing, and would lose pages (RFC 7435).
    tls = tls or Tls(verify=False)
    client = await _open(settings, tls, start_tls=False)
    try:
        await client.starttls()
    except (aiosmtplib.SMTPException, OSError):
        if client.is_connected and not client.supports_extension("starttls"):
            return client
        client.close()
        return await _open(settings, tls, start_tls=False)
    except asyncio.CancelledError:
        client.close()
        raise
    return client


async def _open(settings: Email, tls: Tls, *, start_tls: bool | None) -> aiosmtplib.SMTP:
    """Connect and log in. With `start_tls` None, STARTTLS is used if it is offered."""
    url = urlsplit(settings.url)
    implicit_tls = url.scheme == "smtps"
    client = aiosmtplib.SMTP(
        hostname=url.hostname,
        port=url.port or (465 if implicit_tls else 587),
        username=settings.username or unquote(url.username or "") or None,
        password=settings.password or unquote(url.password or "") or None,
        use_tls=implicit_tls,
        start_tls=start_tls,
        tls_context=await asyncio.to_thread(client_context, tls),
        timeout=TIMEOUT,
    )
    await client.connect()
    return client
