"""Scripts that look at the same thing in a driver and in its tasks."""

import json
import textwrap

NODES = ("head", "second")
DRIVER = """
import json, os, sys, ray

def look():
{look}

ray.init({arguments})
remote = ray.remote(num_cpus=0)(look)
tasks = [remote.options(resources={{node: 1}} if node else None).remote() for node in {nodes}]
print("\\nSEEN", json.dumps([look(), *ray.get(tasks)]))
"""


def driver(look, nodes=NODES, arguments=""):
    """Return a script that prints what `look` returns in the driver and in a task on each node."""
    body = textwrap.indent(textwrap.dedent(look).strip(), "    ")
    return DRIVER.format(look=body, nodes=nodes, arguments=arguments)


def entrypoint(script):
    return f"python - <<'END'\n{script}\nEND"


def seen(log):
    [line] = [line for line in log.splitlines() if line.startswith("SEEN ")]
    return json.loads(line[5:])
