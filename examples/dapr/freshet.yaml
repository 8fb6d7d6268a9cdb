dapr:
  - {app_id: shop, http: "127.0.0.1:3500", grpc: "127.0.0.1:50001", stores: [statestore]}
storages:
  - {name: state, keys: "statestore/shop/*", indexes: [[country, total]]}
