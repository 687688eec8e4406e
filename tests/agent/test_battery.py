import pytest

from fogwalk_agent.battery import level

MOUSE = {"type": "Battery", "SCOPE": "Device", "STATUS": "Discharging", "CAPACITY": 7}
HALF = {"type": "Battery", "STATUS": "Discharging", "CAPACITY": 50}


@pytest.mark.parametrize(
    ("supplies", "expected"),
    [
        ([], None),
        ([MOUSE], None),
        ([MOUSE, HALF], 0.5),
        ([HALF, {"type": "Mains", "ONLINE": 0}], 0.5),
        ([HALF, {"type": "USB", "ONLINE": 1}], None),
        ([HALF, {"type": "USB", "SCOPE": "Device", "ONLINE": 1}], 0.5),
        ([HALF | {"STATUS": "Charging"}], None),
        ([HALF, {"type": "Battery", "PRESENT": 0, "CAPACITY": 0}], 0.5),
        ([HALF, {"type": "Battery", "ENERGY_NOW": 100, "ENERGY_FULL": 100}], 0.75),
        ([{"type": "Battery", "CHARGE_NOW": 1, "CHARGE_FULL": 0}], None),
    ],
)
def test_only_the_devices_own_batteries_count(tmp_path, supplies, expected):
    for number, facts in enumerate(supplies):
        folder = tmp_path / str(number)
        folder.mkdir()
        (folder / "type").write_text(facts["type"] + "\n")
        (folder / "uevent").write_text("".join(f"POWER_SUPPLY_{k}={v}\n" for k, v in facts.items()))
    assert level(tmp_path) == expected
