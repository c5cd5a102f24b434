"""A test CA with an intermediate, so that chains have three certificates as on the web."""

import ssl
from datetime import UTC, datetime, timedelta

import trustme


class Authority:
    def __init__(self, folder):
        self.root = trustme.CA()
        self.intermediate = self.root.create_child_ca()
        self.pem = self.root.cert_pem.bytes().decode()
        self.file = str(folder / "ca.pem")
        self.root.cert_pem.write_to_path(self.file)

    def issue(self, *names, days=90):
        # The hour keeps the count of whole days steady while a test runs.
        expires = datetime.now(UTC) + timedelta(days=days, hours=1)
        return self.intermediate.issue_cert(
            *names, common_name=names[0].encode("idna").decode(), not_after=expires
        )

    def server_context(self, *names, days=90, whole_chain=True):
        """For the names, by default 127.0.0.1. `context.names` collects the SNI of each handshake."""
        leaf = self.issue(*names or ["127.0.0.1"], days=days)
        if not whole_chain:
            leaf = trustme.LeafCert(leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes(), [])
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        leaf.configure_cert(context)
        context.names = []
        context.sni_callback = lambda _socket, name, _context: context.names.append(name)
        return context
