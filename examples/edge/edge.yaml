data: freshet-data/edge
sources:
  - {name: settings, url: "http://127.0.0.1:7400", keys: "settings/**"}
