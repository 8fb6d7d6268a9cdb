streams:
  - {name: orders, schema: order.proto, key: "orders/{id}"}
sources:
  - {name: drops, url: "${DROPS}", stream: orders}
sinks:
  - {name: warehouse, url: "${WAREHOUSE}", stream: orders}
