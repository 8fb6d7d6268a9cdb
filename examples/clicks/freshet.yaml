storages:
  - {name: clicks, keys: "clicks/**", volume: none}
streams:
  - {name: clicks, schema: click.proto}
views:
  - name: traffic
    from: clicks
    group_by: {country: country, minute: "date_trunc('minute', at)"}
    select: {clicks: count()}
    key: "traffic/{country}/{minute}"
sources:
  - {name: apps, url: "${TOPIC}", stream: clicks}
sinks:
  - {name: reports, stream: traffic, url: "${REPORTS}", table: traffic}
