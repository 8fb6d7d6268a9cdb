log_budget: 256MiB
storages:
  - {name: shop, keys: "shop/**", indexes: [[status, total]]}
  - {name: orders-hot, keys: "shop/orders/**", volume: memory}
streams:
  - {name: stock, schema: stock.proto, key: "shop/stock/{warehouse}/{product}"}
sources:
  - {name: warehouses, url: "file:drops", stream: stock, poll: 250ms, settle: 250ms}
sinks:
  - {name: reports, url: "sqlite:reports.db", stream: stock, table: stock}
  - {name: archive, url: "file:lake", keys: "shop/orders/**", format: jsonl, roll_age: 5s}
