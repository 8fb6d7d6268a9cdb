sinks:
  - {name: requests, keys: "shop/**", url: "kafka://${KAFKA}/shop-changes", per: request, shape: tables}
