"""The emulator.

The front, which the user runs, checks the plan and writes the results. It starts a hub inside the
testbed's network, which starts the members, owns the links and times each run. The hub reports
in JSON lines on its standard output, and takes the testbed down when its standard input closes.
"""
