# Most of what a monitor file can say. Its hosts do not exist, so validate it and do not run it.
# It needs SLACK_URL, PAGERDUTY_KEY, HEARTBEAT_URL and SHOP_TOKEN in the environment.
statusPage:
  title: Shop status

defaults:
  frequency: 1m
  timeout: 10s
  regions: [ams, iad, syd]
  notify: [chat]
  alert: {failures: 2}

channels:
  chat: {kind: slack, url: "${SLACK_URL}"}
  pager: {kind: pagerduty, routingKey: "${PAGERDUTY_KEY}"}

fleet:
  notify: [chat, pager]
  heartbeat: ${HEARTBEAT_URL}

calendars:
  office:
    timezone: Europe/Berlin
    hours:
      mon-fri: 09:00-17:00
      sat: 10:00-13:00
    exceptions:
      12-25: closed
      2027-11-26: 06:00-24:00
      2027-12-27..2027-12-31: closed
  database-upkeep:
    timezone: America/New_York
    maintenance:
      - {every: sun, at: "23:30", for: 1h}
      - {every: month, on: last fri, at: "02:00", for: 3h}
      - {from: 2027-06-12 22:00, to: 2027-06-13 04:00}

x-signed-in: &signed-in
  Authorization: Bearer ${SHOP_TOKEN}

monitors:
  storefront:
    name: Storefront
    public: true
    tags: [web]
    degradedAfter: 1500ms
    request:
      url: https://www.shop.example/
    assertions:
      - {kind: textBody, compare: contains, target: Add to basket}
      - {kind: certificateDays, compare: gte, target: 21, severity: warning}

  checkout:
    name: Checkout
    description: Prices a basket, which needs the orders database.
    frequency: 30s
    public: true
    tags: [api, revenue]
    notify: [chat, pager]
    alert: {quorum: 2, failures: 1, recoveries: 2, remindEvery: 30m}
    dependsOn: [orders-db]
    maintenance: [database-upkeep]
    request:
      url: https://api.shop.example/quotes
      method: POST
      headers:
        <<: *signed-in
        Content-Type: application/json
      body: '{"items": [{"sku": "lamp", "count": 1}]}'
    assertions:
      - {kind: statusCode, compare: eq, target: 201}
      - {kind: jsonBody, path: $.total, compare: gt, target: 0}
    openTelemetry:
      endpoint: https://otel.shop.example/v1/metrics

  old-domain:
    name: Redirect from the old domain
    frequency: 1h
    request:
      url: http://old-shop.example/
      followRedirects: false
    assertions:
      - {kind: statusCode, compare: eq, target: 301}
      - {kind: header, key: location, compare: matches, target: '^https://www\.shop\.example/'}

  support-desk:
    name: Support desk
    frequency: 5m
    hours: office
    request:
      url: https://support.shop.example/health
      headers: *signed-in

  orders-db:
    name: Orders database
    kind: tcp
    regions: [iad]
    maintenance: [database-upkeep]
    request: {host: db.shop.example, port: 5432}

  mailbox:
    name: IMAP
    kind: tcp
    frequency: 5m
    request: {host: imap.shop.example, port: 993, tls: true, expect: "* OK"}

  mail-records:
    kind: dns
    frequency: 30m
    request: {host: shop.example, resolver: 192.0.2.53}
    assertions:
      - {kind: dnsRecord, key: MX, compare: contains, target: mx1.shop.example}
      - {kind: dnsRecord, key: TXT, compare: contains, target: v=spf1}

  warehouse-router:
    kind: icmp
    active: false
    request: {host: router.shop.example, ipVersion: 4}
