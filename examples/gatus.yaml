# A Gatus configuration to try the converter on:
#   farcheck import gatus examples/gatus.yaml > monitors.yaml
storage:
  type: sqlite
  path: gatus.db

ui:
  header: Shop status

alerting:
  slack:
    webhook-url: $SLACK_URL
    default-alert:
      failure-threshold: 2
      send-on-resolved: true

maintenance:
  start: "23:30"
  duration: 1h
  timezone: Europe/Lisbon
  every: [Saturday]

endpoints:
  - name: Basket
    group: shop
    url: https://api.shop.example/basket/health
    interval: 30s
    headers:
      Authorization: Bearer ${SHOP_TOKEN}
    conditions:
      - "[STATUS] == 200"
      - "[BODY].state == ready"
      - "[BODY].queue.depth < 100"
      - "[RESPONSE_TIME] < 400"
      - "[CERTIFICATE_EXPIRATION] > 240h"
    alerts:
      - type: slack

  - name: Storefront
    group: shop
    url: https://www.shop.example/
    interval: 5m
    client:
      timeout: 20s
    conditions:
      - "[STATUS] == any(200, 304)"
      - "[BODY] == pat(*Add to basket*)"
      - "[DOMAIN_EXPIRATION] > 720h"

  - name: Orders database
    url: tcp://db.shop.example:5432
    conditions:
      - "[CONNECTED] == true"

  - name: Name server
    url: 192.0.2.53
    dns:
      query-name: www.shop.example
      query-type: A
    conditions:
      - "[DNS_RCODE] == NOERROR"
      - "[BODY] == 192.0.2.80"

  - name: Log collector
    url: udp://logs.shop.example:514
    conditions:
      - "[CONNECTED] == true"
