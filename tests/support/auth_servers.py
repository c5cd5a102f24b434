"""Servers that demand credentials. Their authentication is the work of lighttpd, Apache and oauthlib."""

import hashlib
import shutil
from base64 import b64decode
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote_plus

from oauthlib.oauth2 import BackendApplicationServer, RequestValidator

from tests.support.server_process import ServerProcess
from tests.support.targets import HttpTarget, response

USER, PASSWORD, REALM = "probe", 'pä:ss "word"', "the, office"
CLIENT_ID, CLIENT_SECRET = "monitor 1", "s3cret+/=:%41"


class Lighttpd(ServerProcess):
    """Guards `/basic/`, and a folder named after each algorithm of Digest."""

    missing = "lighttpd is not on PATH"
    ready_line = b"server started"
    ALGORITHMS = ("MD5", "SHA-256", "SHA-512-256", "MD5|SHA-256")

    def available(self):
        return shutil.which("lighttpd")

    def command(self):
        root = Path(self.folder.name)
        (root / "users").write_text(f"{USER}:{PASSWORD}\n", encoding="utf-8")
        ways = {"basic": '"method" => "basic"'}
        ways |= {
            each.replace("|", "-or-"): f'"method" => "digest", "algorithm" => "{each}"'
            for each in self.ALGORITHMS
        }
        for name in ways:
            (root / name).mkdir()
            (root / name / "a b").write_text("let in")
        rules = (
            f'"/{name}/" => ({way}, "realm" => "{REALM}", "require" => "valid-user")'
            for name, way in ways.items()
        )
        (root / "conf").write_text(f"""
            server.modules = ("mod_auth", "mod_authn_file")
            server.document-root = "{root}"
            server.bind = "127.0.0.1"
            server.port = {self.port}
            auth.backend = "plain"
            auth.backend.plain.userfile = "{root}/users"
            auth.require = ({", ".join(rules)})
        """)
        return ["lighttpd", "-D", "-f", root / "conf"]


class Apache(ServerProcess):
    """Guards everything with Digest. `/folder` redirects to `/folder/`."""

    missing = "apache2 is not on PATH"
    ready_line = b"resuming normal operations"

    def available(self):
        return shutil.which("apache2")

    def command(self):
        root = Path(self.folder.name)
        root.chmod(0o755)
        (root / "folder").mkdir()
        (root / "folder/index.html").write_text("let in")
        key = hashlib.md5(f"{USER}:{REALM}:{PASSWORD}".encode()).hexdigest()
        (root / "users").write_text(f"{USER}:{REALM}:{key}\n")
        names = ("mpm_event", "auth_digest", "authn_core", "authn_file", "authz_core", "authz_user", "dir")
        modules = "".join(
            f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n" for name in names
        )
        (root / "conf").write_text(f"""{modules}
            ServerName 127.0.0.1
            Listen {self.address}
            User nobody
            Group nogroup
            DefaultRuntimeDir {root}
            PidFile {root}/pid
            ErrorLog {root}/log
            DocumentRoot {root}
            <Location />
                AuthType Digest
                AuthName "{REALM}"
                AuthUserFile {root}/users
                Require valid-user
            </Location>
        """)
        # NO_DETACH gives it a session of its own, which matters because it signals its group when it stops.
        return ["apache2", "-DNO_DETACH", "-d", root, "-f", root / "conf"]


class OAuthServer(RequestValidator):
    """A token endpoint, and an API that takes its tokens. `tokens.clear()` revokes them all."""

    def __init__(self, place="header", life=3600, **options):
        self.place, self.tokens, self.issued = place, set(), []
        self.server = BackendApplicationServer(self, token_expires_in=life)
        self.refusal = 401
        self.endpoint, self.api = HttpTarget(self.grant, **options), HttpTarget(self.serve)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.endpoint.__exit__()
        self.api.__exit__()

    def grant(self, request):
        headers, body, status = self.server.create_token_response(
            "http://127.0.0.1/token", request.method, request.body.decode(), dict(request.headers)
        )
        return response(status, body, headers)

    def serve(self, request):
        valid, _ = self.server.verify_request(
            "http://127.0.0.1/", "GET", None, dict(request.headers), ["read"]
        )
        return response(200 if valid else self.refusal, f"you sent {request.headers['Authorization']}")

    def authenticate_client(self, request):
        given = (request.client_id, request.client_secret)
        if self.place == "header":
            pair = b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            given = tuple(map(unquote_plus, pair.split(":")))
        request.client = SimpleNamespace(client_id=CLIENT_ID)
        return given == (CLIENT_ID, CLIENT_SECRET)

    def validate_grant_type(self, client_id, grant_type, *_):
        return grant_type == "client_credentials"

    def get_default_scopes(self, *_):
        return ["read"]

    def validate_scopes(self, client_id, scopes, *_):
        return set(scopes) <= {"read", "write"}

    def save_bearer_token(self, token, *_):
        self.tokens.add(token["access_token"])
        self.issued.append(token["access_token"])

    def validate_bearer_token(self, token, *_):
        return token in self.tokens
