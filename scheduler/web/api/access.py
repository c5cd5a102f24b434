"""Named tokens, and the audit log."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta, Struct

from scheduler.state.audit import AuditEntry
from scheduler.state.tokens import Role, TokenInfo
from scheduler.web.api.endpoint import ApiEndpoint, Input, found
from scheduler.web.api.paging import PagedList, PageNumber, read_page
from scheduler.web.auth.audit import AuditLog
from scheduler.web.auth.roles import Caller
from scheduler.web.auth.tokens import NAME, Tokens

Name = Annotated[str, Meta(pattern=f"^{NAME}$")]


class TokenRequest(Input):
    name: str
    role: Role


class NewToken(TokenInfo):
    token: str


class AuditQuery(Struct):
    who: Name | None = None
    action: Name | None = None
    before: Annotated[int, Meta(ge=0, le=2**53)] | None = None
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    page: PageNumber = 1


@dataclass
class AccessApi:
    tokens: Tokens
    audit: AuditLog

    def endpoints(self) -> list[ApiEndpoint]:
        return [
            ApiEndpoint("GET", "/api/tokens", "admin", self.list_tokens),
            ApiEndpoint("POST", "/api/tokens", "admin", self.create_token),
            ApiEndpoint("DELETE", "/api/tokens/{id}", "admin", self.revoke_token),
            ApiEndpoint("GET", "/api/audit", "viewer", self.list_audit_log),
        ]

    async def list_tokens(self) -> list[TokenInfo]:
        """The named tokens, without their secrets."""
        return self.tokens.listed()

    async def create_token(self, body: TokenRequest, caller: Caller) -> NewToken:
        """Make a token. This answer is the only time that it is shown."""
        info, secret = await self.tokens.create(body.name, body.role, caller.name)
        await caller.record("token.create", f"{info.name}, with the role {info.role}")
        return NewToken(info.name, info.role, info.created_at, info.created_by, secret)

    async def revoke_token(self, id: str, caller: Caller) -> TokenInfo:
        """Revoke the token of this name, and end its sessions and streams."""
        info = found(await self.tokens.revoke(id), "token")
        await caller.record("token.revoke", f"{info.name}, which had the role {info.role}")
        return info

    async def list_audit_log(self, query: AuditQuery) -> PagedList[AuditEntry]:
        """Who changed what, newest first.

        To go on from an entry however many are added meanwhile, give its `id` as `before`.
        """
        await self.audit.save()
        log, chosen = self.audit.repository, (query.before, query.who or "", query.action or "")
        total = await log.count(*chosen)
        return await read_page(
            lambda limit, skip: log.newest(limit, *chosen, skip), total, query.page, query.limit
        )
