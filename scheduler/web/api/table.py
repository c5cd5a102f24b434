"""Serves the endpoints of every part of the API, and their OpenAPI document."""

import asyncio
from functools import cache
from typing import Protocol

from aiohttp import web

from common.model.results import Json
from scheduler.web.api.endpoint import ApiEndpoint
from scheduler.web.api.openapi import document


class ApiPart(Protocol):
    def endpoints(self) -> list[ApiEndpoint]: ...


def add_api(router: web.UrlDispatcher, *parts: ApiPart) -> None:
    @cache
    def describe() -> Json:
        return document(endpoints)

    async def get_openapi() -> Json:
        """This document."""
        return await asyncio.to_thread(describe)

    endpoints = [endpoint for part in parts for endpoint in part.endpoints()]
    endpoints.append(ApiEndpoint("GET", "/api/openapi.json", "viewer", get_openapi))
    router.add_routes(endpoint.route() for endpoint in endpoints)
