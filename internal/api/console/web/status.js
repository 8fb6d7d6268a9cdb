// This module polls the hub's status every second while the page is visible, and computes rates from its counters.

import { call, unreachable } from "./api.js";
import { sleep } from "./dom.js";

// A meter keeps samplesKept samples, and averages each rate over samplesPerRate of them.
const samplesKept = 60;
const samplesPerRate = 4;

// Meter turns readings of counters into rates.
export class Meter {
  #samples = [];

  // add records a map of counters. After a long gap it discards the older samples, which would distort the curve.
  add(counters) {
    const at = performance.now();
    if (at - this.#samples.at(-1)?.at > 15_000) this.reset();
    this.#samples = [...this.#samples.slice(-samplesKept), { at, counters }];
  }

  reset() {
    this.#samples = [];
  }

  // series returns the rates per second, oldest first. A counter that has decreased is taken to have restarted.
  series(name) {
    return this.#samples.slice(1).map((sample, i) => {
      const from = Math.max(0, i + 1 - samplesPerRate);
      let rise = 0;
      for (let j = from; j <= i; j++) rise += Math.max(0, this.#samples[j + 1].counters.get(name) - this.#samples[j].counters.get(name)) || 0;
      return (1000 * rise) / (sample.at - this.#samples[from].at);
    });
  }

  // rate is undefined until there are two readings.
  rate(name) {
    return this.series(name).at(-1);
  }
}

// hub holds the latest status, and the error of the latest request if that failed.
export const hub = { status: null, problem: null, meter: new Meter() };

const changes = new EventTarget();

// onStatus calls a listener now, and after each request for the status.
export function onStatus(listener, signal) {
  changes.addEventListener("change", listener, { signal });
  listener();
}

export const sum = (list, of) => list.reduce((total, item) => total + of(item), 0);

const counters = ({ log, sources, sinks, cluster }) =>
  new Map([
    ["commits", log.commits],
    ["accepted", sum(sources, (s) => s.accepted)],
    ["delivered", sum(sinks, (s) => s.delivered)],
    ...sources.map((s) => ["source " + s.name, s.accepted]),
    ...sinks.map((s) => ["sink " + s.name, s.delivered]),
    ...(cluster?.partitions ?? []).map((p) => ["partition " + p.number, p.commits]),
  ]);

const silent = (status) => String(status?.cluster?.partitions.filter((p) => p.error).map((p) => p.number));

function publish(news) {
  Object.assign(hub, news);
  changes.dispatchEvent(new Event("change"));
}

export async function poll() {
  // Without this timer, a hub that hangs would keep looking healthy.
  const overdue = setTimeout(() => publish({ problem: unreachable() }), 8000);
  try {
    const status = await call("GET", "v1/status");
    // The sums leave out a partition that does not reply, so its return would look like a burst of activity.
    if (silent(status) !== silent(hub.status)) hub.meter.reset();
    hub.meter.add(counters(status));
    publish({ status, problem: null });
  } catch (problem) {
    hub.meter.reset();
    publish({ problem });
  }
  clearTimeout(overdue);
}

export async function keepPolling() {
  for (;;) {
    await sleep(1000);
    if (!document.hidden) await poll();
  }
}

// withRejected lists the streams and the sinks that have rejected records.
export const withRejected = ({ streams, sinks }) =>
  [...streams.map((s) => ({ ...s, kind: "stream" })), ...sinks.map((s) => ({ ...s, kind: "sink" }))].filter((s) => s.has_rejected);

// keysOf returns a stream's keys if text is the name of a stream, and otherwise returns text.
export const keysOf = (text) => [...(hub.status?.streams ?? []), ...(hub.status?.views ?? [])].find((s) => s.name === text)?.keys ?? text;
