"""The commands for named tokens."""

from click import STRING, Choice

from farcheck.options import Remote
from farcheck.parameters import Parameter, argument, command


@command("token create", "tokens:create_token")
class CreateTokenOptions(Remote):
    """Print a new token, once. It works wherever DASHBOARD_TOKEN does.

    A viewer reads. An operator also runs checks. An admin also applies monitors, and manages tokens,
    transports and dead letters.
    """

    name = argument(STRING)
    role = Parameter[str](
        "--role", type=Choice(["viewer", "operator", "admin"]), required=True, help="What it may do."
    )


@command("token list", "tokens:list_tokens")
class ListTokensOptions(Remote):
    """List their names and roles."""


@command("token revoke", "tokens:revoke_token")
class RevokeTokenOptions(Remote):
    """Revoke one, and end its sessions."""

    name = argument(STRING)
