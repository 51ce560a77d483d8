"""Steps that tests of dependencies share."""


async def submit_after(agent, id, ids, entrypoint="echo ran", *, key="after", keys=None, **fields):
    """`keys` are further policies, without their prefix."""
    metadata = {f"remora/{name}": text for name, text in {key: ids, **(keys or {})}.items()}
    return await agent.submit(entrypoint, submission_id=id, metadata=metadata, **fields)


async def output_of(agent, id):
    await agent.wait_until(id, "SUCCEEDED")
    return await agent.logs(id)
