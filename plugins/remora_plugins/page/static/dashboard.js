// The way to Ray's own UI, where this agent serves it.

import { byId } from "./dom.js";

let served = null;

export async function linkToDashboard({ cluster }, jobId) {
  if (!cluster?.ray) return;
  byId("job-dashboard").href = `dashboard/#/jobs/${encodeURIComponent(jobId)}`;
  served ??= fetch("dashboard/", { method: "HEAD" }).then(
    (reply) => reply.ok,
    () => (served = null),
  );
  byId("dashboard").hidden = byId("job-dashboard").hidden = !(await served);
}

// An older Ray's UI cannot ask for the token, so it sends its visitor here to sign in.
export function returnToDashboard() {
  if (location.search === "?then=dashboard") location.replace(`dashboard/${location.hash}`);
}
