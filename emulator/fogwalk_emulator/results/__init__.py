"""The results folder, which the simulator and the emulator write alike."""

from fogwalk_emulator.results.folder import ResultsFolder
from fogwalk_emulator.results.reading import read_rows, read_summary
from fogwalk_emulator.results.rows import Case, Row
from fogwalk_emulator.results.tally import Tally

__all__ = ["Case", "ResultsFolder", "Row", "Tally", "read_rows", "read_summary"]
