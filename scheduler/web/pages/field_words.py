"""Friendlier words for the fields of generated forms, by key. A key that has none here still gets a field."""

import re

_LABELS = {
    "url": "URL",
    "tls": "TLS",
    "auth": "Authentication",
    "ipVersion": "IP version",
    "starttls": "STARTTLS",
    "verify": "Verify the certificate",
    "ca": "CA certificate",
    "clientCert": "Client certificate",
    "legacy": "Allow old TLS",
    "tokenUrl": "Token URL",
    "clientId": "Client id",
    "clientAuth": "Send the secret in",
    "params": "More parameters",
    "records": "Record types",
    "capture": "Captures",
    "jsonBody": "JSONPath",
    "textBody": "Pattern in the body",
    "target": "Value",
    "severity": "If it does not hold",
    "retry": "Attempts",
    "header.key": "Header",
    "jsonBody.key": "JSONPath",
    "dnsRecord.key": "Record type",
}
OPTIONS = {
    "http": "HTTP",
    "tcp": "TCP",
    "dns": "DNS",
    "icmp": "Ping",
    "grpc": "gRPC",
    "websocket": "WebSocket",
    "oauth2": "OAuth 2",
    "4": "IPv4",
    "6": "IPv6",
    "statusCode": "Status",
    "header": "Header",
    "textBody": "Body",
    "jsonBody": "JSON value",
    "certificateDays": "Certificate's days left",
    "dnsRecord": "DNS record",
    "eq": "is",
    "not_eq": "is not",
    "gt": "is more than",
    "gte": "is at least",
    "lt": "is less than",
    "lte": "is at most",
    "not_contains": "does not contain",
    "not_matches": "does not match",
    "empty": "is empty",
    "not_empty": "is not empty",
    "length_eq": "has the length",
    "length_gte": "has a length of at least",
    "length_lte": "has a length of at most",
    "error": "Fail",
    "warning": "Warn",
}
PLACEHOLDERS = {
    "url": "https://example.com/login",
    "headers": "Accept: application/json",
    "params": "resource: https://api.example.com",
    "proxy": "socks5://host:1080",
    "resolver": "The checker's own",
    "records": "A, MX",
    "service": "The whole server",
    "ipVersion": "Either",
    "jsonBody": "$.token",
    "timeout": "45s",
    "retry": "1",
    "degradedAfter": "Never",
    "certificateWarning": "By its lifetime",
    "header.key": "Content-Type",
    "jsonBody.key": "$.status",
    "dnsRecord.key": "A",
    "statusCode.target": "200",
    "certificateDays.target": "14",
}
HINTS = {
    "method": "POST if there is a body.",
    "send": "A line break is sent as CR LF.",
    "capture": "Give each a name and one source. Later steps use it as {{name}}.",
}
LONG = ("body", "send")
"""Keys whose text may have several lines."""
FOLDED = ("followRedirects", "ipVersion", "proxy")


def label_of(key: str) -> str:
    words = re.sub("(?<=[a-z])(?=[A-Z])", " ", key).capitalize().replace(" base64", " in base64")
    return _LABELS.get(key, words)
