"""Plain-text email over SMTP."""

from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

import aiosmtplib

from common.clock import SECOND
from scheduler.alerts.channels.base import FOR_PEOPLE, TIMEOUT, DeliveryError, Message
from scheduler.alerts.channels.http import describe
from scheduler.alerts.wording import compose, plain_text
from scheduler.config.channels import Email

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class EmailSender:
    settings: Email
    limits = FOR_PEOPLE

    async def send(self, message: Message) -> None:
        try:
            await self._submit(self._write(message))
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

    def _write(self, message: Message) -> EmailMessage:
        title, sections = compose(message.events, message.public_url)
        mail = EmailMessage()
        mail["From"] = self.settings.sender
        mail["To"] = ", ".join(self.settings.to)
        mail["Subject"] = "[farcheck] " + title.replace("=?", "= ?")  # an encoded word can hide a line break
        mail["Date"] = formatdate(message.sent_at / SECOND)
        mail["Message-ID"] = f"<{message.id}@farcheck>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(plain_text(sections), cte="quoted-printable")
        return mail

    async def _submit(self, mail: EmailMessage) -> None:
        url = urlsplit(self.settings.url)
        implicit_tls = url.scheme == "smtps"
        # A password crosses a network only under TLS. Without one, STARTTLS is used if it is offered.
        insist = bool(url.username) and url.hostname not in _LOOPBACK
        await aiosmtplib.send(
            mail,
            hostname=url.hostname,
            port=url.port or (465 if implicit_tls else 587),
            username=unquote(url.username) if url.username else None,
            password=unquote(url.password) if url.password else None,
            use_tls=implicit_tls,
            start_tls=False if implicit_tls else insist or None,
            timeout=TIMEOUT,
        )
