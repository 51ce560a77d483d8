// Reading the route of a plugin that may be off.

// The function gives the JSON, null if there is none, or undefined while its last call is under way.
export function reader(plugin) {
  const hasIt = (node) => node.plugins.some((p) => p.name === plugin && p.state === "running");
  let asking = false;
  return async (nodes, path) => {
    if (asking) return undefined;
    if (!nodes.some(hasIt)) return null;
    asking = true;
    try {
      const reply = await fetch(path, { signal: AbortSignal.timeout(30000), cache: "no-store" });
      return reply.ok ? await reply.json() : null;
    } catch {
      return null;
    } finally {
      asking = false;
    }
  };
}
