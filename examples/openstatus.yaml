# A file in openstatus's format, which farcheck loads as it is: the monitors are the top level.
"4021":
  name: Storefront
  description: The page that customers land on
  frequency: 5m
  active: true
  public: true
  regions:
    - ams
    - koyeb_sfo
    - railway_us-west2
  retry: 3
  kind: http
  request:
    url: https://www.shop.example/
    method: GET
    headers:
      Accept-Language: en
  assertions:
    - kind: statusCode
      compare: eq
      target: 200
    - kind: textBody
      compare: contains
      target: Add to basket
  openTelemetry: {}

search:
  name: Search API
  frequency: 30s
  active: true
  regions: ["iad", "syd"]
  timeout: 8000
  degradedAfter: 1500
  kind: http
  request:
    url: https://api.shop.example/search
    method: POST
    body: '{"query": "lamp"}'
  assertions:
    - kind: header
      key: Content-Type
      compare: contains
      target: json

orders-db:
  name: Orders database
  frequency: 10m
  active: true
  regions: ["fra"]
  kind: tcp
  request:
    host: db.shop.example
    port: 5432
