// One job: its record, and its log.

import { badge, byId, duration, element, fill, moment } from "./dom.js";
import { followLog } from "./log.js";

let opened = null;
let following = null;

// `listed` is undefined for a job that is too old for the snapshot, or that does not exist.
export async function showDetails(id, listed) {
  byId("job").hidden = !id;
  if (id !== opened?.id) open(id);
  if (!id) return;
  const mine = opened;
  const job = listed ?? (await fetchRecord(id));
  if (opened !== mine) return;
  fill(byId("job-status"), job.status ? [badge(job.status)] : []);
  fill(byId("job-fields"), fields(job));
  // Plain drivers write to their own terminal, and an id may be used again by a later job.
  byId("log").hidden = byId("log-end").hidden = !job.uid;
  if (job.uid && job.uid !== mine.uid) {
    mine.uid = job.uid;
    following?.abort();
    following = new AbortController();
    followLog(id, following.signal);
  }
}

function open(id) {
  following?.abort();
  opened = { id };
  byId("job-title").textContent = id;
  if (id) byId("job-title").focus();
}

async function fetchRecord(id) {
  try {
    const reply = await fetch(`remora/v1/jobs/${encodeURIComponent(id)}`);
    return reply.ok ? await reply.json() : { message: await reply.text() };
  } catch {
    return { message: "The agent does not answer." };
  }
}

function fields(job) {
  const lines = (object, format) => Object.entries(object ?? {}).map(format).join("\n");
  const took = job.end_time && duration(job.end_time - job.start_time);
  const rows = [
    ["Command", job.entrypoint, "code"],
    ["Message", job.message],
    ["Node", job.node],
    ["Started", moment(job.start_time)],
    ["Ended", took && `${moment(job.end_time)}, after ${took}`],
    ["Exit code", job.exit_code?.toString()],
    ["Error", job.error_type, "code"],
    ["Attempt", job.attempt > 1 && String(job.attempt)],
    ["Drivers", job.driver_ids?.join(", "), "code"],
    ["Managed by", job.managed_by],
    ["Metadata", lines(job.metadata, ([key, value]) => `${key}=${value}`), "code"],
    ["Runtime env", lines(job.runtime_env, ([k, v]) => `${k}: ${JSON.stringify(v)}`), "code"],
  ];
  return rows
    .filter(([, value]) => value)
    .flatMap(([label, value, className = ""]) => [
      element("dt", { className: "quiet" }, label),
      element("dd", { className }, value),
    ]);
}
