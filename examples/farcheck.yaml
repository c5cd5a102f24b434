# farcheck watching its own server, so that it runs anywhere with no set-up:
#   farcheck up examples/farcheck.yaml
# Edit this file while it runs, and the change is picked up. Every key is in docs/monitors.md.
statusPage:
  title: farcheck demo

defaults:
  frequency: 1m
  timeout: 5s
  regions: [ams, iad, syd]

monitors:
  health:
    name: Health API
    description: The JSON route that a load balancer would ask.
    frequency: 30s
    degradedAfter: 500ms
    public: true
    tags: [api]
    dependsOn: [port]
    request:
      url: http://127.0.0.1:8080/health
    assertions:
      - {kind: statusCode, compare: eq, target: 200}
      - {kind: header, key: content-type, compare: contains, target: json}
      - {kind: jsonBody, path: $.message, compare: eq, target: pong}

  status-page:
    name: Status page
    public: true
    tags: [web]
    dependsOn: [port]
    request:
      url: http://127.0.0.1:8080/status
    assertions:
      - {kind: header, key: content-type, compare: contains, target: text/html}
      - {kind: textBody, compare: not_empty}

  port:
    name: Server port
    kind: tcp
    tags: [network]
    request: {host: 127.0.0.1, port: 8080}
