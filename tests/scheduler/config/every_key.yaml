statusPage: {title: Shop status, logo: "https://shop.example/logo.svg", link: "https://shop.example/"}
fleet: {notify: [chat], heartbeat: "https://beat.example/ping"}
defaults:
  frequency: 1m
  regions: [ams, iad]
  notify: [chat]
channels:
  hook:
    kind: webhook
    url: https://hooks.example/alerts
    secret: signing-secret
    headers: {X-Team: ops}
    method: PUT
    body: '{"state": "{{state}}"}'
    states: {firing: open, resolved: closed}
  chat: {kind: slack, url: "https://chat.example/hook"}
  game: {kind: discord, url: "https://game.example/hook"}
  pager: {kind: pagerduty, routingKey: abc123, url: "https://pager.example/v2/enqueue"}
  mail: {kind: email, url: "smtp://mail.example:587", from: farcheck@shop.example, to: [ops@shop.example], tls: true, username: ops, password: secret}
  push: {kind: apprise, url: "json://push.example/{{path}}", values: {path: alerts}}
calendars:
  office:
    timezone: Europe/Berlin
    hours: {mon-fri: "09:00-17:00", sat: ["09:00-11:00", "13:00-15:00"]}
    exceptions: {12-25: closed}
    maintenance:
      - {every: month, "on": last fri, at: "02:00", for: 3h}
      - {every: sun, at: "23:30", for: 1h}
      - {from: "2031-06-12 22:00", to: "2031-06-13 04:00"}
      - {from: "2031-07-12 22:00", for: 2h}
monitors:
  api:
    name: Orders
    description: Lists the orders.
    kind: http
    frequency: 30s
    timeout: 10s
    retry: 2
    degradedAfter: 1500
    workspaceId: shop
    active: true
    public: true
    certificateWarning: 21d
    slo: 99.9
    group: Shop
    hours: office
    maintenance: [office]
    regions: [ams, iad, syd]
    tags: [web, revenue]
    notify: [hook, game, mail, push]
    dependsOn: [db]
    alert:
      quorum: 2
      failures: 2
      recoveries: 2
      remindEvery: 30m
      escalate:
        - {after: 15m, notify: [pager]}
    openTelemetry: {endpoint: "https://otel.example/v1/metrics", headers: {X-Key: key}}
    request:
      url: https://api.shop.example/orders
      method: POST
      headers: {Accept: [text/html, application/json]}
      body: '{"page": 1}'
      followRedirects: false
      ipVersion: 4
      proxy: http://user:pass@proxy.example:3128
      tls: {verify: false, legacy: true, serverName: api.example, ca: ca.pem, clientCert: ca.pem, clientKey: key.pem}
      auth:
        kind: oauth2
        tokenUrl: https://id.shop.example/token
        clientId: probe
        clientSecret: client-secret
        scopes: [read]
        audience: orders
        params: {resource: orders}
        clientAuth: body
        tls: {verify: false}
    assertions:
      - {kind: jsonBody, path: $.items, compare: length_gte, target: 1, severity: warning}
      - {kind: header, key: Server, compare: not_empty}
  printer:
    request:
      url: https://printer.example/
      bodyBase64: AAEC
      auth: {kind: digest, username: probe, password: printer-password}
  db:
    kind: tcp
    request: {host: db.example, port: 5432, sendBase64: AAAACATSFi8=, expectBase64: Uw==, ipVersion: 6}
  mx:
    kind: tcp
    certificateWarning: false
    request: {host: mx.example, port: 587, starttls: smtp, tls: true, send: "NOOP\r\n", expect: "250", proxy: "socks5://proxy.example:1080"}
    assertions:
      - {kind: certificateDays, compare: gte, target: 7}
  rpc:
    kind: grpc
    request: {host: rpc.example, port: 443, tls: true, service: orders, headers: {x-team: ops}}
  live:
    kind: websocket
    request: {url: "wss://shop.example/live", send: ping, expect: pong}
  names:
    kind: dns
    request: {host: shop.example, resolver: 192.0.2.53, records: [A]}
    assertions:
      - {kind: dnsRecord, key: MX, compare: contains, target: mx.example}
  router:
    kind: icmp
    request: {host: router.example}
  checkout:
    kind: steps
    steps:
      - name: login
        request: {url: "https://shop.example/login", auth: {kind: basic, username: probe, password: shop-password}}
        capture:
          token: {jsonBody: $.token}
          next: {header: Location}
          csrf: {textBody: 'value="(\w+)"'}
          session: {cookie: sid}
      - request: {url: "https://shop.example/cart", headers: {Authorization: "Bearer {{token}}"}}
        assertions:
          - {kind: statusCode, compare: eq, target: 200}
  backup:
    kind: heartbeat
    heartbeat: {every: 24h, grace: 30m, token: backup-token-0123456789}
  invoices:
    kind: heartbeat
    heartbeat: {cron: "0 3 * * *", timezone: Europe/Berlin, token: invoices-token-0123456789}
