"""Whether what the simulator and the queueing model say holds in the emulator. About 40 minutes."""

import sys

import targets
from fogwalk import queueing
from support import experiment
from targets import at_most, near

SHORT_WALK = ["walk", "--periods=2", "--tasks-per-period=20", "--policy=agfs", "--policy=scout"]
POISSON = """
walk.period = "5 min"
task = { cycles = "100 M", input = "64 B", spread = "exponential", rate = "1/min" }
warm = true
nodes = [
    { name = "one", clock = "2 GHz", slots = 1, queue_limit = 5, background = "18/s" },
    { name = "three", clock = "2 GHz", slots = 3, queue_limit = 8, background = "60/s" },
]
"""


def walk(options):
    """At scale 1, with cold container switches. Another seed's run gives the calibration."""
    with targets.scratch() as folder:
        real = ["--backend=docker", *SHORT_WALK]
        experiment("emulate", folder / "other", *real, "--seed=100", "--tasks-per-period=12")
        measured, _ = experiment("emulate", folder / "real", *real, "--runs=5")
        taken = [f"--calibrate={folder / 'other'}", f"--replay={folder / 'real'}"]
        predicted, _ = experiment("simulate", folder / "model", *SHORT_WALK, "--runs=5", *taken)
    agfs, scout = measured["results"]
    pairs = zip(agfs["runs"], scout["runs"], strict=True)
    wins = sum(ours["mean_delay_s"] < theirs["mean_delay_s"] for theirs, ours in pairs)
    shown = f"{scout['mean_delay_s']:.3f} s, lower on {wins} of 5 seeds"
    met = scout["mean_delay_s"] < agfs["mean_delay_s"]
    yield met, "scout's mean delay", shown, f"below AGFS's {agfs['mean_delay_s']:.3f} s"
    for ran, model in zip(measured["results"], predicted["results"], strict=True):
        for key, share in (("mean_delay_s", 0.05), ("switch_cost_s", 0.2)):
            yield near(f"{ran['policy']}: predicted {key}", model[key], ran[key], share, unit="s")


def crowd(options):
    summary, _ = targets.run("emulate", "crowd", "--scale=0.2", "--periods=6")
    delays_s = {result["bidder"]: result["weighted_delay_s"] for result in summary["results"]}
    order = sorted(delays_s, key=delays_s.get)
    shown = " < ".join(f"{name} {delays_s[name]:.3f} s" for name in order)
    yield (
        order == ["value", "least-delay", "fcfs"],
        "weighted delay",
        shown,
        "value first, fcfs last",
    )


def queue(options):
    """Arrivals and service times, of 50 ms on average, are drawn and slept to. What is measured is
    how the real node queues and blocks them, with its own overheads."""
    summary, _ = targets.run("emulate", POISSON)
    for name, slots, limit, rate in (("one", 1, 5, 18), ("three", 3, 8, 60)):
        live = summary["results"][0]["runs"][0]["queues"][name]
        model = queueing.mmck(rate, 20, slots, limit)
        what = f"M/M/{slots}/{limit} at {rate} tasks a second"
        yield near(f"{what}, response", live["response_s"] / live["served"], model.response_s, 0.1)
        blocking = live["blocked"] / live["offered"]
        what += f", blocking {blocking:.1%} against {model.blocking:.1%}"
        yield at_most(what, 100 * abs(blocking - model.blocking), 2, "points")


if __name__ == "__main__":
    sys.exit(targets.check([walk, crowd, queue]))
