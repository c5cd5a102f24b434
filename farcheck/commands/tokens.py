"""`farcheck token`."""

from common.clock import iso
from common.words import counted
from farcheck.client import Client, path_segment
from farcheck.options.tokens import CreateTokenOptions, ListTokensOptions, RevokeTokenOptions
from farcheck.output import print_json, print_table, say


def create_token(options: CreateTokenOptions) -> None:
    created = Client(options).call("POST", "/tokens", {"name": options.name, "role": options.role})
    if options.as_json:
        print_json([created])
        return
    say(created["token"])
    advice = "Use it wherever DASHBOARD_TOKEN goes. It will not be shown again."
    say(f"Created {created['name']}, with the role {created['role']}. {advice}", aside=True)


def list_tokens(options: ListTokensOptions) -> None:
    tokens = Client(options).call("GET", "/tokens")
    if options.as_json:
        print_json(tokens)
        return
    if tokens:
        rows = ((t["name"], t["role"], iso(t["createdAt"]), t["createdBy"]) for t in tokens)
        print_table(["name", "role", "created", "by"], rows, left=range(4))
    say(counted(len(tokens), "named token"))


def revoke_token(options: RevokeTokenOptions) -> None:
    revoked = Client(options).call("DELETE", f"/tokens/{path_segment(options.name)}")
    if options.as_json:
        print_json([revoked])
    else:
        say(f"Revoked {revoked['name']}, and ended its sessions.")
