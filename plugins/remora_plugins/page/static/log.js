// Following a job's log. A broken connection resumes at the next byte.

import { byId, pause } from "./dom.js";

const FIRST_LINES = 1000;
const MOST_CHARACTERS = 200_000;
const ESCAPES = /\x1b\[[0-?]*[ -/]*[@-~]/g;

export async function followLog(id, signal) {
  const path = `remora/v1/jobs/${encodeURIComponent(id)}/logs`;
  const view = new View(signal);
  const decoder = new TextDecoder();
  let offset = null;
  byId("whole-log").href = path;
  while (!signal.aborted) {
    try {
      const start = offset === null ? `lines=${FIRST_LINES}` : `offset=${offset}`;
      const reply = await fetch(`${path}?${start}&follow=true`, { signal, cache: "no-store" });
      if (reply.ok) {
        const first = Number(reply.headers.get("X-Remora-Log-Offset"));
        view.cut ||= first > (offset ?? 0);
        offset = first;
        view.say("Following.");
        const reader = reply.body.getReader();
        for (let chunk; (chunk = (await reader.read()).value); offset += chunk.length) {
          view.add(decoder.decode(chunk, { stream: true }));
        }
        view.add(decoder.decode());
        return view.say(offset ? "End of the log." : "The job printed nothing.");
      }
      view.say(await reply.text());
      if (reply.status === 404 || reply.status === 410) return;
    } catch {
      view.say("The connection broke. Trying again…");
    }
    await pause(1000);
  }
}

class View {
  text = "";
  note = "";
  cut = false;
  due = false;

  constructor(signal) {
    this.signal = signal;
    this.draw();
  }

  add(text) {
    this.cut ||= this.text.length + text.length > MOST_CHARACTERS;
    this.text = (this.text + text).slice(-MOST_CHARACTERS);
    this.drawSoon();
  }

  say(note) {
    this.note = note;
    this.drawSoon();
  }

  drawSoon() {
    if (!this.due) setTimeout(() => this.draw(), 50);
    this.due = true;
  }

  draw() {
    this.due = false;
    if (this.signal.aborted) return;
    const log = byId("log");
    const atEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    log.textContent = this.text.replace(ESCAPES, "").split("\n").map(lastDrawn).join("\n");
    if (atEnd) log.scrollTop = log.scrollHeight;
    byId("log-note").textContent = `${this.note}${this.cut ? " Earlier lines are not shown." : ""}`;
  }
}

// As a terminal would leave a progress bar.
const lastDrawn = (line) => line.split("\r").findLast(Boolean) ?? "";
