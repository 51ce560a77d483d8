// Signing in, and keeping the page up to date with the snapshot.

import { linkToDashboard, returnToDashboard } from "./dashboard.js";
import { showDetails } from "./details.js";
import { byId, counted, element, fill, pause } from "./dom.js";
import { jobsOf, showJobs } from "./jobs.js";
import { showNodes } from "./nodes.js";
import { refreshQueue } from "./queue.js";
import { refreshSchedules } from "./schedules.js";

const SNAPSHOT = "remora/v1/snapshot?sections=cluster,nodes,jobs&limit=2000";
const REFRESH_MILLISECONDS = 2000;

let snapshot = null;
let tag = null;

function show() {
  if (!snapshot) return;
  const jobs = jobsOf(snapshot);
  const chosen = new URLSearchParams(location.hash.slice(1)).get("job");
  byId("summary").textContent = summary(snapshot);
  linkToDashboard(snapshot, chosen);
  showNodes(snapshot.nodes ?? []);
  showJobs(jobs, chosen, snapshot);
  showDetails(chosen, jobs.find((job) => job.id === chosen));
}

function summary({ cluster, nodes }) {
  const place = cluster?.ray ? `Ray ${cluster.ray.version}` : cluster && `${cluster.store.kind} store`;
  const parts = [nodes && counted(nodes.length, "node"), place, cluster?.store.address];
  return parts.filter(Boolean).join(" · ");
}

function notify(...notices) {
  fill(byId("notices"), notices.map((text) => element("p", { className: "notice" }, text)));
}

function problems({ missing, stale }) {
  const say = (reasons, word) =>
    Object.entries(reasons).map(([part, reason]) => `${part} is ${word}: ${reason}`);
  return [...say(missing, "missing"), ...say(stale, "stale")];
}

function signIn() {
  const form = byId("sign-in");
  document.querySelector("main").hidden = true;
  form.hidden = false;
  byId("token").focus();
  return new Promise((signedIn) => {
    form.onsubmit = async (event) => {
      event.preventDefault();
      const refusal = await offer(byId("token").value.trim());
      byId("refusal").textContent = refusal;
      if (refusal) return;
      form.reset();
      form.hidden = true;
      signedIn();
    };
  });
}

async function offer(token) {
  if (/[^ -~]/.test(token)) return "The token is not this agent's.";
  try {
    const headers = { Authorization: `Bearer ${token}` };
    const reply = await fetch("api/authenticate", { method: "POST", headers });
    return reply.ok ? "" : await reply.text();
  } catch {
    return "The agent does not answer.";
  }
}

async function refresh() {
  const headers = tag ? { "If-None-Match": tag } : {};
  const signal = AbortSignal.timeout(15000);
  const reply = await fetch(SNAPSHOT, { headers, signal, cache: "no-store" });
  if (reply.status === 401 || reply.status === 403) {
    notify();
    await signIn();
    return refresh();
  }
  if (reply.ok) {
    snapshot = await reply.json();
    tag = reply.headers.get("ETag");
  } else if (reply.status !== 304) {
    return notify(await reply.text());
  }
  returnToDashboard();
  document.querySelector("main").hidden = false;
  notify(...problems(snapshot));
}

addEventListener("hashchange", show);

for (;;) {
  if (!document.hidden) {
    await refresh().catch(() => notify("The agent does not answer. Trying again…"));
    show();
    refreshQueue(snapshot?.nodes ?? []);
    refreshSchedules(snapshot?.nodes ?? []);
  }
  await pause(REFRESH_MILLISECONDS);
}
