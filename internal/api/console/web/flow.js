// The Flow view is a live diagram of what writes to the log and what follows it.

import { request } from "./api.js";
import { address, h, refresh, sleep } from "./dom.js";
import { badge, brief, bytes, count, facts, heading, link, moment, notice, table, whole } from "./parts.js";
import { hub, Meter, onStatus, sum } from "./status.js";
import { keyText } from "./values.js";

const tones = { live: "good", down: "bad", failed: "bad" };
const state = (name) => badge(tones[name] ?? "warn", name.replace("_", " "));
const figure = (rate) => (rate === undefined ? "–" : brief(rate));
const stat = (value, unit, tone = "") => h(`span.stat.${tone}`, h("b", value), " ", unit);
const lag = (commits) => (commits ? stat(brief(commits), commits === 1 ? "commit behind" : "commits behind") : stat("", "up to date"));

function spark(series) {
  const top = Math.max(...series, 1e-9);
  const step = 100 / Math.max(series.length - 1, 1);
  const points = series.map((rate, i) => `${(i * step).toFixed(2)} ${(19 - (16 * rate) / top).toFixed(2)}`).join("L");
  const paths = series.length > 1 && [h("path.area", { d: `M0 20L${points}V20z` }), h("path.line", { d: "M" + points })];
  return h("svg.spark", { viewBox: "0 0 100 20", preserveAspectRatio: "none", "aria-hidden": "true" }, paths);
}

const tile = (label, value, unit, below) => h("div.card.tile", h("h2", label), h("p", h("b", value), " ", h("span.muted", unit)), below);
const rateTile = (label, counter, unit) => tile(label, figure(hub.meter.rate(counter)), unit, spark(hub.meter.series(counter)));

function tiles({ storages, sinks }) {
  const worst = [...storages, ...sinks].reduce((a, b) => (b.lag_commits > a.lag_commits ? b : a), { lag_commits: 0 });
  const who = worst.name ? `${worst.name}, by ${bytes(worst.lag_bytes)}` : "Every storage and sink is up to date";
  return [
    rateTile("From sources", "accepted", "records/s"),
    rateTile("Logged", "commits", "commits/s"),
    rateTile("To sinks", "delivered", "changes/s"),
    tile("Largest lag", brief(worst.lag_commits), worst.lag_commits === 1 ? "commit" : "commits", h("p.muted.small.text", who)),
  ];
}

// node returns a box of the diagram. After a part has recovered, its last error is still shown, but faintly.
function node(part, { about, stats, moving, more }) {
  const broken = tones[part.state] === "bad";
  const when = part.error_at ? ` (${moment(part.error_at)})` : "";
  return h(
    "article.card.node",
    { "data-wire": broken ? "bad" : moving ? "moving" : "idle" },
    h("header", h("h3", part.href ? h("a", { href: part.href }, part.name) : part.name), part.state && state(part.state)),
    h("p.muted.small.text", about),
    h("p.stats", stats),
    part.error && h(`p.trouble.text.${broken ? "bad" : "muted"}`, part.state === "live" && "Last error: ", part.error, when),
    more,
  );
}

const rejects = (kind, name, text) => h("a.stat.warn", { href: address("rejected", { [kind]: name }) }, text);

// captureStats describes a source that reads a database's log.
function captureStats({ lag_seconds, retained_bytes, tables = [] }) {
  const backfills = tables.filter((t) => t.backfill).map((t) => t.backfill);
  const [read, estimated] = [sum(backfills, (b) => b.rows), sum(backfills, (b) => b.estimated_rows)];
  const skipped = sum(tables, (t) => t.skipped ?? 0);
  return [
    lag_seconds !== undefined && stat(lag_seconds.toFixed(1), "s behind"),
    retained_bytes !== undefined && stat(bytes(retained_bytes), "of log retained"),
    backfills.length > 0 && stat(brief(read), `${estimated > read ? `of about ${brief(estimated)} ` : ""}rows backfilled in ${count(backfills.length, "table")}`),
    skipped > 0 && stat(whole(skipped), "skipped", "warn"),
  ];
}

function sourceNode(s, { streams }) {
  const rate = hub.meter.rate("source " + s.name);
  const holder = streams.find((stream) => stream.has_rejected && s.streams?.includes(stream.name));
  const refused = `${whole(s.rejected)} rejected`;
  const feeds = s.tables?.length ? count(s.tables.length, "table") : s.streams?.join(", ");
  const reports = [...(s.tables ?? []).filter((t) => t.error).map((t) => `${t.name}: ${t.error}`), ...(s.reports ?? [])];
  return node(s, {
    about: s.kind + (feeds ? " → " + feeds : ""),
    stats: [stat(figure(rate), "records/s"), s.lag > 0 && stat(brief(s.lag), "waiting"), captureStats(s), s.rejected > 0 && (holder ? rejects("stream", holder.name, refused) : stat("", refused))],
    moving: rate > 0,
    more: [reports.slice(0, 2).map((report) => h("p.trouble.text.muted", report)), reports.length > 2 && h("p.trouble.muted", "For more, run: freshet status")],
  });
}

const storageNode = (s) =>
  node(
    { ...s, href: address("query", { keys: s.keys, storage: s.name }) },
    {
      about: [keyText(s.keys), ` · ${s.retiring ? "retiring" : s.home ? "home" : "replica"} on ${s.volume}`],
      stats: [lag(s.lag_commits), s.copied && stat(brief(s.copied), "rows copied"), s.building && stat("", "building " + s.building.join("; "))],
      moving: hub.meter.rate("commits") > 0,
    },
  );

function sinkNode(s) {
  const rate = hub.meter.rate("sink " + s.name);
  return node(s, {
    about: [s.keys && [keyText(s.keys), " → "], s.kind],
    stats: [stat(figure(rate), "changes/s"), lag(s.lag_commits), s.has_rejected && rejects("sink", s.name, "has rejected")],
    moving: rate > 0,
  });
}

const logNode = ({ log, cluster }) =>
  h(
    "article.card.node.log",
    h("header", h("h3", "Log"), log.refusing ? badge("bad", "refusing") : badge("good", "live")),
    h("p.muted.small", cluster ? `Kafka · ${count(cluster.partitions.length, "partition")}` : "embedded"),
    facts(["Commits", whole(log.commits)], ["Size", bytes(log.bytes)], ["Budget", bytes(log.budget_bytes)]),
    h("progress", { value: log.bytes, max: log.budget_bytes || 1, "aria-label": "Share of the log's budget in use" }),
  );

const group = (title, list, none) => h("section.group", h("h2", title), list.length ? list : h("p.vacant.muted.small", none));

function lanes(status, apiMeter) {
  const writes = apiMeter.rate("writes");
  const api = node(
    { name: "HTTP API", href: address("load") },
    { about: "puts, commits and uploads" + (status.cluster ? " on this node" : ""), stats: stat(figure(writes), "writes/s"), moving: writes > 0 },
  );
  return [
    h("div.lane", group("Clients", [api]), group("Sources", status.sources.map((s) => sourceNode(s, status)), "None yet. A source brings in tables, a folder, a bucket, Kafka or Pub/Sub.")),
    h("div.lane", logNode(status)),
    h(
      "div.lane",
      group("Storages", status.storages.map(storageNode), "This token sees no storage."),
      group("Sinks", status.sinks.map(sinkNode), "None yet. A sink sends changes on to a table, a broker or files."),
    ),
  ];
}

// wires draws a line from each box of the diagram to the log.
function wires(picture) {
  const frame = picture.getBoundingClientRect();
  const log = picture.querySelector(".log")?.getBoundingClientRect();
  const middle = (box) => Math.round(box.top + box.height / 2 - frame.top);
  return [...picture.querySelectorAll("[data-wire]")].map((element) => {
    const box = element.getBoundingClientRect();
    const [from, to] = box.left < log.left ? [box, log] : [log, box];
    const [x1, x2] = [from.right - frame.left, to.left - frame.left];
    const d = `M${x1} ${middle(from)}C${(x1 + x2) / 2} ${middle(from)} ${(x1 + x2) / 2} ${middle(to)} ${x2} ${middle(to)}`;
    return [h("path.bed", { d }), h(`path.${element.dataset.wire}`, { d })];
  });
}

function clusterSection({ node: here, nodes, partitions }) {
  const member = (n) =>
    h("article.card.node", h("header", h("h3", n.address), n.address === here && badge("good", "this node")), h("p.muted.small", n.partitions.length ? "partitions " + n.partitions.join(", ") : "no partition"));
  const row = (p) =>
    h(
      "tr",
      h("th", { scope: "row" }, p.number),
      h("td", p.owner),
      h("td.wrap", p.error ? [badge("bad", "no answer"), " ", p.error] : badge("good", "live")),
      [figure(hub.meter.rate("partition " + p.number)), whole(p.commits), bytes(p.bytes)].map((text) => h("td.number", text)),
    );
  const headers = ["Partition", "Node", "State", ...["Commits/s", "Commits", "Size"].map((text) => h("th.number", text))];
  return h("section.group", h("h2", "Cluster"), h("div.members", nodes.map(member)), h("div.card.flush", table("Partitions", headers, partitions.map(row))));
}

const openers = ({ name, keys }) => ["Query", "Watch"].map((view) => h("a", { href: address(view.toLowerCase(), { keys }), "aria-label": `${view} ${name}` }, view));

function viewsSection(views) {
  const row = (v) =>
    h(
      "tr",
      h("th", { scope: "row" }, v.name),
      h("td", keyText(v.keys)),
      h("td.wrap", state(v.state), " ", v.error ?? lag(v.lag_commits), v.failed_rows > 0 && [" ", badge("warn", count(v.failed_rows, "failed row"))]),
      h("td", h("div.actions.end", openers(v))),
    );
  return h("section.group", h("h2", "Views"), h("div.card.flush", table("Views", ["Name", "Keys", "State", h("th.number", "Open")], views.map(row))));
}

function streamsSection(streams) {
  const row = (s) =>
    h(
      "tr",
      h("th", { scope: "row" }, s.name),
      h("td", keyText(s.keys)),
      h("td", h("div.actions.end", s.has_rejected && rejects("stream", s.name, "has rejected"), openers(s))),
    );
  const none = h("div.actions.pad", h("span.muted", "No stream yet. Loading a file makes one."), link(address("load"), "Load a file"));
  return h("section.group", h("h2", "Streams"), h("div.card.flush", streams.length ? table("Streams", ["Name", "Keys", h("th.number", "Open")], streams.map(row)) : none));
}

const answeredWrites = /^freshet_requests_total\{route="(?:(?:PUT|DELETE) \/v1\/keys|POST \/v1\/commit|POST \/v1\/streams\/\{name\}\/records)[^"]*",status="(?:20.|422)"\} (\S+)$/gm;

// countWrites polls the metrics for the counts of writes, which the status does not have.
async function countWrites(meter, signal) {
  for (; !signal.aborted; await sleep(2000, signal)) {
    if (document.hidden || hub.problem) continue;
    const text = await request("GET", "metrics", { signal }).then((response) => response.text()).catch(() => null);
    if (text === null) meter.reset();
    else meter.add(new Map([["writes", sum([...text.matchAll(answeredWrites)], (match) => Number(match[1]))]]));
  }
}

export function flow(_, signal) {
  const apiMeter = new Meter();
  const [alarm, top, boxes, drawing, rest] = [h("div"), h("div.tiles"), h("div.lanes"), h("svg.wires", { "aria-hidden": "true" }), h("div.stack")];
  const rewire = () => refresh(drawing, wires(boxes));
  const sizes = new ResizeObserver(rewire);
  sizes.observe(boxes);
  signal.addEventListener("abort", () => sizes.disconnect());
  onStatus(() => {
    const { status } = hub;
    if (!status) return;
    const { refusing } = status.log;
    refresh(alarm, refusing && notice("bad", "The hub refuses writes", refusing === "log_full" ? "The log is full. It keeps all that its slowest storage or sink still needs." : refusing.replace("_", " ")));
    refresh(top, tiles(status));
    refresh(boxes, lanes(status, apiMeter));
    refresh(rest, status.cluster && clusterSection(status.cluster), streamsSection(status.streams), status.views?.length > 0 && viewsSection(status.views));
    rewire();
  }, signal);
  countWrites(apiMeter, signal);
  return [heading("Flow", "Every way in ends in a commit on the log, and everything else follows the log."), alarm, top, h("div.picture", drawing, boxes), rest];
}
