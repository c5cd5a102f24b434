import asyncio
import json
import time
from dataclasses import replace

import grpc
import pytest
import trustme
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.api_core.exceptions import AlreadyExists
from google.api_core.grpc_helpers_async import create_channel
from google.auth import jwt
from google.auth.credentials import AnonymousCredentials
from google.pubsub_v1 import PublisherAsyncClient, SubscriberAsyncClient

from common.errors import BadInput
from common.settings import QueueSettings
from common.transports import open_transport
from common.transports.base import DEAD_LETTER_TOPIC
from common.transports.gcp import key_credentials
from common.transports.leased_message import EXHAUSTED
from common.transports.pubsub.provision import Provisioner
from tests.support.pubsub_standin import AGENT
from tests.support.queues import numbered, open_queue
from tests.support.waiting import eventually

both = pytest.mark.parametrize("kind", ["emulator", "pubsub"])


@pytest.fixture
def kind():
    return "pubsub"


def path(queue, collection="subscriptions", name=None):
    return f"projects/{queue.settings.gcp_project_id}/{collection}/{name or queue.topic}"


@pytest.fixture
async def official(server, monkeypatch):
    """Google's own clients, to look at what ours did."""
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", server.address)
    async with (
        PublisherAsyncClient(credentials=AnonymousCredentials()) as publisher,
        SubscriberAsyncClient(credentials=AnonymousCredentials()) as subscriber,
    ):
        yield publisher, subscriber


@both
async def test_provisioning_sets_policies_and_repairs_drift(queue, official):
    _, subscriber = official
    drift = {"name": path(queue), "ack_deadline_seconds": 600, "retry_policy": {"maximum_backoff": "600s"}}
    mask = {"paths": ["ack_deadline_seconds", "retry_policy"]}
    await subscriber.update_subscription({"subscription": drift, "update_mask": mask})
    assert (
        f"subscription {queue.topic}: updated ack_deadline_seconds, retry_policy" in await queue.provision()
    )
    found = await subscriber.get_subscription(subscription=path(queue))
    assert (found.ack_deadline_seconds, found.filter) == (10, "")
    assert found.retry_policy.maximum_backoff.total_seconds() == 0.5
    assert "expiration_policy" in found and "ttl" not in found.expiration_policy
    assert found.dead_letter_policy.max_delivery_attempts == 5
    assert found.dead_letter_policy.dead_letter_topic == path(queue, "topics", DEAD_LETTER_TOPIC)


@both
async def test_a_dead_letter_that_the_broker_forwarded_names_its_topic(queue, official):
    publisher, subscriber = official
    await publisher.publish(topic=path(queue, "topics"), messages=[{"data": b"poison"}])
    for _ in range(5):
        [received] = (await subscriber.pull(subscription=path(queue), max_messages=1)).received_messages
        nack = {"subscription": path(queue), "ack_ids": [received.ack_id], "ack_deadline_seconds": 0}
        await subscriber.modify_ack_deadline(nack)
    worker = queue.worker()
    [letter] = await queue.dead_letters().take(1)
    assert (letter.topic, letter.data, letter.reason) == (queue.topic, b"poison", EXHAUSTED)
    assert not worker.got


@both
async def test_publishing_stays_within_the_limits_of_a_request(queue):
    await queue.publish(*numbered(2500), *numbered(12, size=1_000_000))
    with pytest.raises(BadInput, match="over Pub/Sub's limit"):
        await queue.publish(bytes(11_000_000))


async def test_grants_are_made_once_and_keep_other_bindings(queue, server):
    policy = server.policies[path(queue)]
    policy.bindings[0].members[:] = ["group:ops@example.com"]
    assert sum(line.endswith(": granted") for line in await queue.provision()) == 1
    assert [list(b.members) for b in server.policies[path(queue)].bindings] == [
        ["group:ops@example.com"],
        [AGENT],
    ]
    assert all(line.endswith(": unchanged") for line in await queue.provision())


@pytest.mark.parametrize("kind", ["emulator"])
async def test_grants_are_skipped_with_a_note_where_there_is_no_iam(queue):
    assert sum("this server has no IAM" in line for line in await queue.provision()) == 3


async def test_a_filtered_subscription_is_refused(queue, server):
    server.subscriptions[path(queue)].filter = 'attributes.region = "ams"'
    with pytest.raises(BadInput, match="has a filter"):
        await queue.provision()


def test_bad_settings_are_named():
    with pytest.raises(BadInput, match="GCP_PROJECT_ID"):
        open_transport("pubsub", QueueSettings())
    settings = QueueSettings(gcp_project_id="p")
    with pytest.raises(BadInput, match="GCP_PROJECT_NUMBER"):
        Provisioner(None, settings, dry_run=False)
    for key in ("hunter2", '["hunter2"]', '{"client_email": "a", "private_key": "hunter2"}'):
        with pytest.raises(BadInput, match="GCP_CREDENTIALS_JSON") as failure:
            open_transport("pubsub", replace(settings, gcp_credentials_json=key))
        assert "hunter2" not in str(failure.value)


async def test_a_key_given_as_text_signs_each_call():
    key, pem = rsa.generate_private_key(65537, 2048), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    credentials = key_credentials(
        json.dumps({"client_email": "a@p.test", "private_key": private.decode()}), "queue.test"
    )

    async def echo(_, context):
        return dict(context.invocation_metadata())["authorization"].encode()

    authority = trustme.CA()
    leaf = authority.issue_cert("127.0.0.1")
    handlers = {"Echo": grpc.unary_unary_rpc_method_handler(echo)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", handlers)])
    identity = grpc.ssl_server_credentials([(leaf.private_key_pem.bytes(), leaf.cert_chain_pems[0].bytes())])
    port = server.add_secure_port("127.0.0.1:0", identity)
    await server.start()
    trust = grpc.ssl_channel_credentials(authority.cert_pem.bytes())
    async with create_channel(f"127.0.0.1:{port}", credentials, ssl_credentials=trust) as channel:
        scheme, token = (await channel.unary_unary("/test/Echo")(b"")).split()
    await server.stop(None)
    assert scheme == b"Bearer"
    assert jwt.decode(token, public, audience="https://queue.test/")["iss"] == "a@p.test"


async def test_an_idle_stream_is_kept_alive_with_no_pulls_and_reopened_when_silent(server):
    async with open_queue("pubsub", server.address, lease_seconds=1) as queue:
        worker = await queue.worker().ready()
        await asyncio.sleep(3.5)
        assert (server.calls["StreamingPull"], server.calls["Pull"]) == (1, 0)
        server.set_streams("silent")
        await queue.publish(b"pack")
        await worker.take(1)
        assert server.calls["StreamingPull"] > 1


async def test_a_stream_that_the_server_ends_is_reopened_without_complaint(queue, server, caplog):
    worker = queue.worker()
    await eventually(lambda: server.streams)
    await asyncio.sleep(1.1)
    server.set_streams("end")
    await queue.publish(b"pack")
    await worker.take(1)
    assert "cannot pull" not in caplog.text


async def test_denied_pulling_is_a_problem_but_denied_looking_is_not(queue, server):
    server.failing = dict.fromkeys(["GetSubscription", "StreamingPull"], "PERMISSION_DENIED")
    worker = queue.worker()
    await eventually(lambda: "service account's roles" in worker.consumer.problem())
    del server.failing["StreamingPull"]
    await queue.publish(b"pack")
    await worker.take(1)
    assert not worker.consumer.problem()


async def test_thousands_of_acks_go_in_a_few_requests_and_are_retried(server):
    async with open_queue("pubsub", server.address, lease_seconds=15) as queue:
        await queue.publish(*numbered(3000))
        got = await queue.worker().take(3000)
        server.failing["Acknowledge"] = "UNAVAILABLE"
        for delivery in got:
            delivery.ack()
        await eventually(lambda: server.calls["Acknowledge"] >= 3)
        server.failing.clear()
        await eventually(lambda: not server.backlogs[path(queue)])
        assert server.calls["Acknowledge"] < 30


async def test_a_message_too_large_to_copy_stops_no_consumer(queue, official):
    publisher, _ = official
    await publisher.publish(topic=path(queue, "topics"), messages=[{"data": bytes(9_950_000)}])
    worker = queue.worker(lambda delivery: delivery.nack(at_once=delivery.attempt == 1))
    [letter] = await queue.dead_letters().take(1)
    assert (len(letter.data), letter.reason) == (1_000_000, f"cut to its first 1000000 bytes: {EXHAUSTED}")
    assert not worker.task.done()


async def test_calls_carry_the_routing_header_that_googles_clients_send(server, official, monkeypatch):
    publisher, subscriber = official
    heard, serve = {}, server.service

    def overhear(details):
        header = dict(details.invocation_metadata).get("x-goog-request-params")
        heard.setdefault(details.method.rpartition("/")[2], set()).add(header)
        return serve(details)

    monkeypatch.setattr(server, "service", overhear)
    async with open_queue("pubsub", server.address) as queue:
        topic, subscription = path(queue, "topics"), path(queue)
        server.subscriptions[subscription].ack_deadline_seconds = 600
        await queue.provision()
        await queue.publish(*numbered(5))
        await queue.worker(lambda delivery: delivery.ack()).take(5)
    ours, heard = heard, {}
    await publisher.publish(topic=topic, messages=[{"data": b"pack"}])
    [received] = (await subscriber.pull(subscription=subscription, max_messages=1)).received_messages
    await subscriber.acknowledge(subscription=subscription, ack_ids=[received.ack_id])
    await subscriber.get_iam_policy({"resource": subscription})
    await subscriber.update_subscription({"subscription": {"name": subscription}})
    with pytest.raises(AlreadyExists):
        await publisher.create_topic(name=topic)
    assert len(heard) == 6
    assert all(headers <= ours[method] for method, headers in heard.items())
    assert ours["StreamingPull"] == heard["Pull"]
    assert not any(None in headers for headers in ours.values())


async def test_short_pulls_do_not_reopen_the_stream_in_mid_burst(queue, server, monkeypatch):
    pull = server.Pull

    def pull_one(request, context):
        request.max_messages = 1
        return pull(request, context)

    monkeypatch.setattr(server, "Pull", pull_one)
    await queue.publish(*numbered(30))
    await queue.worker().take(30)
    assert server.calls["StreamingPull"] <= 2
    await eventually(lambda: server.streams, timeout=30)


async def test_a_stream_that_ends_at_once_is_a_problem_and_not_a_busy_loop(
    queue, server, monkeypatch, caplog
):
    def end_at_once(requests, _):
        next(requests)
        time.sleep(0.2)  # Or the client may fail in writing, which it reports otherwise.
        return ()

    monkeypatch.setattr(server, "StreamingPull", end_at_once)
    monkeypatch.setattr("common.transports.pubsub.stream.HEALTHY_AFTER", 60)
    queue.worker()
    await eventually(lambda: "the stream was closed at once" in caplog.text)


async def test_a_pull_waits_for_longer_than_the_server_holds_it(queue, server, monkeypatch):
    pull, patience = server.Pull, []

    def timed(request, context):
        patience.append(context.time_remaining())
        return pull(request, context)

    monkeypatch.setattr(server, "Pull", timed)
    await queue.publish(*numbered(3))
    await queue.worker().take(3)
    assert min(patience) > 60


async def test_a_message_comes_once_from_a_server_that_redelivers_for_a_closed_stream(
    queue, server, monkeypatch
):
    monkeypatch.setattr(server, "redeliver_on_close", True)
    monkeypatch.setattr(server, "pull_seconds", 0.1)
    worker = await queue.worker().ready()
    await queue.publish(*numbered(3))
    await worker.take(3)
    await asyncio.sleep(0.5)
    assert [delivery.attempt for delivery in worker.got] == [1, 1, 1]
    assert len(server.streams) == 2
    for delivery in worker.got:
        delivery.ack()
    await eventually(lambda: not server.backlogs[path(queue)] and len(server.streams) == 1)
