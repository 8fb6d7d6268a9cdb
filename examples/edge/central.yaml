data: freshet-data/central
sources:
  - {name: berlin, url: "http://127.0.0.1:7401", keys: "sites/berlin/**"}
