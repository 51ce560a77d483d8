// Building elements and words. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

export function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

export const span = (className, ...children) => element("span", { className }, ...children);

// Leaves alone what has not changed, so that selections and focus survive a refresh.
export function fill(parent, children) {
  children.forEach((child, index) => {
    const old = parent.children[index];
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
  });
  while (parent.children.length > children.length) parent.lastElementChild.remove();
}

const TONES = {
  alive: "good",
  running: "busy",
  started: "busy",
  succeeded: "good",
  pending: "wait",
  draining: "wait",
  skipped: "wait",
  unreachable: "wait",
  failed: "bad",
  dead: "bad",
};

export const capitalized = (word) => word[0].toUpperCase() + word.slice(1).toLowerCase();

export const badge = (state) =>
  span(`badge ${TONES[state.toLowerCase()] ?? "quiet"}`, capitalized(state));

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 5);
  const amount = bytes / 1024 ** power;
  const unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power];
  return `${amount.toFixed(amount < 10 && power ? 1 : 0)} ${unit}`;
}

export function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 1) return `${Math.max(milliseconds, 0)} ms`;
  if (seconds < 60) return `${seconds} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172800) return `${(seconds / 3600).toFixed(1)} h`;
  return `${Math.floor(seconds / 86400)} days`;
}

export function moment(milliseconds) {
  if (!milliseconds) return "";
  const date = new Date(milliseconds);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? { second: "2-digit" } : { month: "short", day: "numeric" };
  return date.toLocaleString([], { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

export const pause = (milliseconds) => new Promise((done) => setTimeout(done, milliseconds));
