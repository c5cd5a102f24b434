"""Cloud Tasks: it checks names and limits, dispatches over HTTP at the scheduled time, and retries."""

import asyncio
import re
import threading
import time
from itertools import count
from urllib.parse import urlsplit
from uuid import uuid4

import aiohttp
from google.cloud import tasks_v2

from tests.support.grpc_standin import GrpcStandIn, require

REQUEST_TYPES = {
    f"/google.cloud.tasks.v2.CloudTasks/{name}": getattr(tasks_v2, f"{name}Request").pb()
    for name in ("CreateQueue", "UpdateQueue", "CreateTask")
}


def seconds(duration):
    return duration.ToMilliseconds() / 1000


class CloudTasksStandIn(GrpcStandIn):
    """Dispatches only to loopback. A task for any other host is kept in `tasks` and never sent."""

    request_types = REQUEST_TYPES

    def __init__(self):
        super().__init__()
        self.queues = {}
        self.tasks = {}
        """Every task ever created, by name."""
        self.pending = set()
        """The names of those that no handler has accepted yet."""

    def start(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._session = self._run(self._open()).result()
        for name in self.pending.copy():
            self._run(self._dispatch(self.tasks[name]))
        return super().start()

    def stop(self):
        super().stop()
        if self._thread.is_alive():
            self._run(self._close()).result()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def CreateQueue(self, request, _):
        require(
            re.fullmatch(rf"{request.parent}/queues/[A-Za-z0-9-]{{1,100}}", request.queue.name), "bad name"
        )
        require(request.queue.name not in self.queues, "the queue exists", "ALREADY_EXISTS")
        limits = request.queue.rate_limits
        require(
            limits.max_dispatches_per_second <= 500 and limits.max_concurrent_dispatches <= 5000, "too fast"
        )
        self.queues[request.queue.name] = request.queue
        return request.queue

    def UpdateQueue(self, request, _):
        queue = self.queues[request.queue.name]
        request.update_mask.MergeMessage(request.queue, queue, replace_message_field=True)
        return queue

    def CreateTask(self, request, _):
        task = request.task
        require(request.parent in self.queues, "Queue does not exist", "NOT_FOUND")
        task.name = task.name or f"{request.parent}/tasks/{uuid4().hex}"
        require(re.fullmatch(rf"{request.parent}/tasks/[A-Za-z0-9_-]{{1,500}}", task.name), "bad task name")
        require(task.name not in self.tasks, "Requested entity already exists", "ALREADY_EXISTS")
        require(task.ByteSize() <= 1024 * 1024, "Task size too large")
        require(len(task.http_request.url) <= 2083, "the URL is too long")
        require(15 <= task.dispatch_deadline.seconds <= 1800, "dispatch deadline out of range")
        require(seconds(task.schedule_time) <= time.time() + 30 * 86400, "scheduled too far ahead")
        self.tasks[task.name] = task
        self.pending.add(task.name)
        self._run(self._dispatch(task))
        return task

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    async def _open(self):
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=5000))

    async def _close(self):
        dispatches = asyncio.all_tasks() - {asyncio.current_task()}
        for dispatch in dispatches:
            dispatch.cancel()
        await asyncio.gather(*dispatches, return_exceptions=True)
        await self._session.close()

    async def _dispatch(self, task):
        if urlsplit(task.http_request.url).hostname not in ("127.0.0.1", "localhost"):
            return
        retry = self.queues[task.name.partition("/tasks/")[0]].retry_config
        await asyncio.sleep(seconds(task.schedule_time) - time.time())
        give_up = time.monotonic() + seconds(retry.max_retry_duration)
        for retries in count():
            if await self._send(task, retries):
                self.pending.discard(task.name)
                return
            if retries + 1 >= retry.max_attempts and time.monotonic() >= give_up:
                return
            await asyncio.sleep(min(seconds(retry.min_backoff) * 2**retries, seconds(retry.max_backoff)))

    async def _send(self, task, retries):
        request = task.http_request
        try:
            async with self._session.request(
                tasks_v2.HttpMethod(request.http_method).name,
                request.url,
                data=request.body,
                headers={**request.headers, "X-CloudTasks-TaskRetryCount": str(retries)},
                timeout=aiohttp.ClientTimeout(task.dispatch_deadline.seconds),
                allow_redirects=False,
            ) as response:
                return 200 <= response.status < 300
        except (aiohttp.ClientError, TimeoutError):
            return False
