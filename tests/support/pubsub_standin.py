"""Pub/Sub as production behaves where the emulator does not: flow control, keepalives, IAM and limits."""

import re
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import count

import grpc
from google.iam.v1 import iam_policy_pb2, policy_pb2
from google.pubsub_v1 import types

from tests.support.grpc_standin import GrpcStandIn, require

PROJECT_NUMBER = "123456789"
AGENT = f"serviceAccount:service-{PROJECT_NUMBER}@gcp-sa-pubsub.iam.gserviceaccount.com"
POLL = 0.05
REQUEST_TYPES = {
    "/google.pubsub.v1.Publisher/CreateTopic": types.Topic.pb(),
    "/google.pubsub.v1.Publisher/Publish": types.PublishRequest.pb(),
    "/google.pubsub.v1.Subscriber/CreateSubscription": types.Subscription.pb(),
    **{
        f"/google.pubsub.v1.Subscriber/{name}": getattr(types, f"{name}Request").pb()
        for name in (
            "GetSubscription",
            "UpdateSubscription",
            "Pull",
            "StreamingPull",
            "Acknowledge",
            "ModifyAckDeadline",
        )
    },
    "/google.iam.v1.IAMPolicy/GetIamPolicy": iam_policy_pb2.GetIamPolicyRequest,
    "/google.iam.v1.IAMPolicy/SetIamPolicy": iam_policy_pb2.SetIamPolicyRequest,
}


@dataclass
class Stored:
    message: object
    attempts: int = 0
    deadline: float | None = None
    """Set while it is leased."""
    ready_at: float = 0
    stream: object = None


def require_name(path):
    name = path.rpartition("/")[2]
    require(re.fullmatch(r"(?!goog)[A-Za-z][\w.~+%-]{2,254}", name), f"invalid name {name}")


def require_settings(subscription):
    require(10 <= subscription.ack_deadline_seconds <= 600, "ack deadline out of range")
    require(600 <= subscription.message_retention_duration.seconds <= 31 * 86400, "retention out of range")
    if subscription.HasField("dead_letter_policy"):
        require(5 <= subscription.dead_letter_policy.max_delivery_attempts <= 100, "attempts out of range")


class PubSubStandIn(GrpcStandIn):
    request_types = REQUEST_TYPES

    def __init__(self):
        super().__init__()
        self.topics = set()
        self.subscriptions = {}
        self.backlogs = {}
        self.policies = {}
        self.streams = {}
        """From each open stream to what it does: "serve", "silent", or "end" with UNAVAILABLE."""
        self.pull_seconds = 4
        """How long a pull is held, if its caller waits that long."""
        self.redeliver_on_close = False
        self._ids = count(1)

    def set_streams(self, behaviour):
        """Applies to the streams now open. Later ones serve."""
        with self.changed:
            self.streams.update(dict.fromkeys(self.streams, behaviour))

    def CreateTopic(self, topic, _):
        require_name(topic.name)
        require(topic.name not in self.topics, topic.name, "ALREADY_EXISTS")
        self.topics.add(topic.name)
        return topic

    def Publish(self, request, _):
        require(request.topic in self.topics, "Resource not found", "NOT_FOUND")
        require(1 <= len(request.messages) <= 1000, "a request holds 1 to 1000 messages")
        require(request.ByteSize() <= 10_000_000, "the request is too large")
        for message in request.messages:
            require(message.data or message.attributes, "a message is empty")
            require(all(len(v.encode()) <= 1024 for v in message.attributes.values()), "attribute too long")
        return types.PublishResponse.pb()(
            message_ids=[self._store(request.topic, m) for m in request.messages]
        )

    def CreateSubscription(self, subscription, _):
        require_name(subscription.name)
        require_settings(subscription)
        require(subscription.name not in self.subscriptions, subscription.name, "ALREADY_EXISTS")
        named = {subscription.topic, subscription.dead_letter_policy.dead_letter_topic} - {""}
        require(named <= self.topics, "Resource not found", "NOT_FOUND")
        self.backlogs[subscription.name] = {}
        self.subscriptions[subscription.name] = subscription
        return subscription

    def GetSubscription(self, request, _=None):
        require(request.subscription in self.subscriptions, "Resource not found", "NOT_FOUND")
        return self.subscriptions[request.subscription]

    def UpdateSubscription(self, request, _):
        require(not {"filter", "topic"} & set(request.update_mask.paths), "the field is immutable")
        subscription = self.subscriptions[request.subscription.name]
        request.update_mask.MergeMessage(request.subscription, subscription, replace_message_field=True)
        require_settings(subscription)
        return subscription

    def GetIamPolicy(self, request, _):
        return self.policies.get(request.resource, policy_pb2.Policy())

    def SetIamPolicy(self, request, _):
        self.policies[request.resource] = request.policy
        return request.policy

    def Acknowledge(self, request, _):
        for key, _ in self._loans(request):
            del self.backlogs[request.subscription][key]

    def ModifyAckDeadline(self, request, _):
        require(0 <= request.ack_deadline_seconds <= 600, "ack deadline out of range")
        for _, stored in self._loans(request):
            stored.deadline = time.monotonic() + request.ack_deadline_seconds

    def Pull(self, request, context):
        require(request.max_messages > 0, "max_messages must be positive")
        messages, until = [], time.monotonic() + min(self.pull_seconds, context.time_remaining() - 1)
        while not messages and context.is_active() and time.monotonic() < until:
            subscription = self.GetSubscription(request)
            if not (
                messages := self._lend(subscription, request.max_messages, subscription.ack_deadline_seconds)
            ):
                self.changed.wait(POLL)
        return types.PullResponse.pb()(received_messages=messages)

    def StreamingPull(self, requests, context):
        opening, stream, later = next(requests), object(), []
        require(10 <= opening.stream_ack_deadline_seconds <= 600, "stream deadline out of range")

        def read():
            with suppress(grpc.RpcError):
                for request in requests:
                    later.append(request)

        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        with self.changed:
            self.streams[stream] = "serve"
        try:
            while context.is_active() and reader.is_alive():
                with self.changed:
                    if (reply := self._stream_step(stream, opening, later)) is None:
                        self.changed.wait(POLL)
                if reply is not None:
                    yield reply
        finally:
            with self.changed:
                del self.streams[stream]
                for stored in self.backlogs.get(opening.subscription, {}).values():
                    if self.redeliver_on_close and stored.stream is stream:
                        stored.deadline = time.monotonic()

    def _stream_step(self, stream, opening, later):
        require(self.streams[stream] != "end", "the server ended the stream", "UNAVAILABLE")
        if self.streams[stream] == "silent":
            return None
        subscription = self.GetSubscription(opening)
        if later:
            request = later.pop()
            first_only = request.subscription or request.max_outstanding_messages or request.protocol_version
            require(not first_only, "that field belongs in the first request")
            if opening.protocol_version:
                return types.StreamingPullResponse.pb()()
        outstanding = sum(stored.stream is stream for stored in self.backlogs[subscription.name].values())
        room = opening.max_outstanding_messages - outstanding if opening.max_outstanding_messages else 1000
        messages = self._lend(subscription, room, opening.stream_ack_deadline_seconds, stream)
        return types.StreamingPullResponse.pb()(received_messages=messages) if messages else None

    def _store(self, topic, message):
        key = str(next(self._ids))
        for name, subscription in self.subscriptions.items():
            if subscription.topic == topic:
                self.backlogs[name][key] = Stored(message)
        return key

    def _loans(self, request):
        require(request.ack_ids and request.ByteSize() <= 524_288, "no ack ids, or too many")
        backlog = self.backlogs[self.GetSubscription(request).name]
        for ack_id in request.ack_ids:
            key, attempt = ack_id.split()[:2]
            if key in backlog and backlog[key].attempts == int(attempt) and backlog[key].deadline:
                yield key, backlog[key]

    def _lend(self, subscription, limit, seconds, stream=None):
        now, lent = time.monotonic(), []
        for key, stored in list(self.backlogs[subscription.name].items()):
            if len(lent) >= limit:
                break
            if stored.deadline and stored.deadline <= now and self._lapse(subscription, key, stored):
                continue
            if stored.deadline is None and stored.ready_at <= now:
                stored.attempts += 1
                stored.deadline, stored.stream = now + seconds, stream
                lent.append(
                    types.ReceivedMessage.pb()(
                        ack_id=f"{key} {stored.attempts} ".ljust(196, "x"),  # As long as a real one.
                        message=stored.message,
                        delivery_attempt=stored.attempts * subscription.HasField("dead_letter_policy"),
                    )
                )
        return lent

    def _lapse(self, subscription, key, stored):
        """End a lease that was nacked or ran out. True if that made it a dead letter."""
        retry, policy = subscription.retry_policy, subscription.dead_letter_policy
        first, longest = (d.ToMilliseconds() / 1000 for d in (retry.minimum_backoff, retry.maximum_backoff))
        stored.ready_at = stored.deadline + min(first * 2 ** (stored.attempts - 1), longest)
        stored.deadline = stored.stream = None
        allowed = self._granted(subscription.name, "subscriber") and self._granted(
            policy.dead_letter_topic, "publisher"
        )
        if not allowed or stored.attempts < policy.max_delivery_attempts:
            return False
        source = {"CloudPubSubDeadLetterSourceSubscription": subscription.name.rpartition("/")[2]}
        self._store(
            policy.dead_letter_topic, types.PubsubMessage.pb()(data=stored.message.data, attributes=source)
        )
        del self.backlogs[subscription.name][key]
        return True

    def _granted(self, resource, role):
        bindings = self.policies.get(resource, policy_pb2.Policy()).bindings
        return any(b.role == f"roles/pubsub.{role}" and AGENT in b.members for b in bindings)
