"""What an agent keeps on disk, and how it does without."""

import json
import logging
import resource
import signal

import pytest

import fogwalk


async def test_learning_and_spending_survive_a_restart(lab):
    await lab.node()
    agent = await lab.agent(bidder="q-learning")
    for _ in range(3):
        await agent.submit("burn", cycles=1e7)
    before, table = agent.status(), agent.offloader.dispatcher.bidder.state()
    await lab.stop(agent)
    again = await lab.agent(bidder="q-learning")
    assert again.status()["spent"] == before["spent"] > 0
    assert again.offloader.dispatcher.bidder.state() == table
    assert "node" in json.dumps(again.offloader.dispatcher.policy.state())


async def test_torn_files_are_set_aside_and_tasks_still_run(lab, home):
    await lab.node()
    agent = await lab.agent()
    await agent.submit("echo")
    await lab.stop(agent)
    (folder,) = home.glob("*/device.device")
    files = [*folder.glob("*.json"), folder / "ledger.sqlite"]
    for file in files:
        file.write_bytes(file.read_bytes()[:20] + b"torn" * 500)
    assert await (await lab.agent()).submit("echo", b"x") == b"x"
    assert len(list(folder.glob("*.damaged-*"))) == len(files) == 4


async def test_state_from_a_later_release_is_not_touched(lab, home):
    await lab.stop(await lab.agent(sees=0))
    (file,) = home.glob("*/device.device/policy-scout.json")
    file.write_text('{"format": 2}')
    with pytest.raises(fogwalk.FogwalkError, match="upgrade"):
        await lab.agent(sees=0)
    assert file.read_text() == '{"format": 2}'


async def test_a_full_disk_stops_no_task_and_loses_no_charge(lab):
    node = await lab.node()
    agent = await lab.agent()
    await agent.submit("burn", cycles=1e6)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limit[1]))
    try:
        logging.disable()
        outputs = [await agent.submit("burn", cycles=1e6) for _ in range(20)]
        agent.offloader.ledger.flush()
        refused = agent.offloader.ledger._refused
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
        logging.disable(logging.NOTSET)
    assert (len(set(outputs)), refused) == (1, True)
    await lab.stop(agent)
    await lab.stop(node)
    assert (await lab.agent(sees=0)).offloader.ledger.totals()["node"][0] == 21
