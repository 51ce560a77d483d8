// The list of jobs, and its filters.

import { badge, byId, capitalized, duration, element, fill, moment, span } from "./dom.js";

const STATUSES = ["RUNNING", "PENDING", "SUCCEEDED", "FAILED", "STOPPED"];
const PAGE = 50;

let latest = null;
let status = null;
let shown = PAGE;

// Submissions and plain drivers as one list: the unfinished first, then the newest.
export function jobsOf(snapshot) {
  const { submissions = [], drivers = [] } = snapshot.jobs ?? {};
  const plain = drivers
    .filter((driver) => driver.submission_id === null)
    .map((d) => ({ ...d, node: d.node_ip, status: d.alive ? "RUNNING" : "SUCCEEDED" }));
  return [...submissions, ...plain].sort(
    (a, b) => Boolean(a.end_time) - Boolean(b.end_time) || b.start_time - a.start_time,
  );
}

export function showJobs(jobs, chosen, snapshot) {
  latest = { jobs, chosen, cut: Object.keys(snapshot.truncated).length > 0 };
  draw();
}

function draw() {
  const { jobs, chosen, cut } = latest;
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = words.length ? jobs.filter((job) => matches(job, words)) : jobs;
  const listed = found.filter((job) => !status || job.status === status);
  fill(byId("jobs"), listed.slice(0, shown).map((job) => row(job, job.id === chosen)));
  for (const { button, number, value } of choices) {
    button.ariaPressed = String(value === status);
    number.textContent = found.filter((job) => !value || job.status === value).length;
  }
  const empty = jobs.length ? "No job matches." : "No jobs yet.";
  const older = `Only ${jobs.length.toLocaleString()} jobs are loaded; see “remora job list” for all.`;
  byId("jobs-note").textContent = `${listed.length ? "" : empty} ${cut ? older : ""}`.trim();
  byId("more").hidden = listed.length <= shown;
  byId("jobs-end").hidden = byId("more").hidden && !byId("jobs-note").textContent;
}

function matches(job, words) {
  const pairs = Object.entries(job.metadata ?? {}).map((pair) => pair.join("="));
  const text = [job.id, job.entrypoint, job.node, ...pairs].join("\n").toLowerCase();
  return words.every((word) => text.includes(word));
}

function row(job, current) {
  const took = job.start_time && duration((job.end_time ?? Date.now()) - job.start_time);
  const link = element(
    "a",
    { href: `#${new URLSearchParams({ job: job.id })}`, ariaCurrent: String(current) },
    badge(job.status),
    span("id", job.id),
    span("command code quiet", job.entrypoint.slice(0, 300)),
    span("place quiet", job.node),
    span("started quiet", moment(job.start_time)),
    span("took quiet", took),
  );
  return element("li", {}, link);
}

function choice(value) {
  const number = span("number");
  const choose = () => {
    [status, shown] = [value, PAGE];
    draw();
  };
  const button = element("button", { onclick: choose }, capitalized(value ?? "all"), number);
  return { button, number, value };
}

const choices = [null, ...STATUSES].map(choice);
byId("statuses").append(...choices.map(({ button }) => button));
byId("filter").oninput = () => {
  shown = PAGE;
  draw();
};
byId("more").onclick = () => {
  shown *= 2;
  draw();
};
