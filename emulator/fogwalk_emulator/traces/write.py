"""Writing traces: generated walks, anonymised copies and recordings. None overwrites a file."""

import asyncio
import csv
import math
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TextIO

from fogwalk.errors import BadInput, FogwalkError, plain
from fogwalk_agent.radio import Sighting, scan
from fogwalk_emulator.traces.log import GENERATED, SPARSE, Log
from fogwalk_emulator.traces.walk import Walk, bssid_of, made_up_address


@contextmanager
def create(path: Path, *, private: bool = False) -> Iterator[TextIO]:
    """Open a new file, and remove it again if nothing gets written."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(
            path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if private else 0o666
        )
    except FileExistsError as error:
        raise BadInput(f"{error.filename} already exists; choose another name") from None
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; choose another place") from None
    try:
        with open(descriptor, "w", encoding="utf-8", newline="") as file:
            yield file
    finally:
        if path.is_file() and path.stat().st_size == 0:
            path.unlink()


def write_generated(walk: Walk, file: TextIO) -> None:
    file.write("time,bssid,rssi,origin\n")
    for index, period in enumerate(walk.periods):
        for bssid, rssi_dbm in period.items():
            file.write(f"{index * walk.period_s:.15g},{bssid},{_cell(rssi_dbm)},{GENERATED}\n")


def write_anonymised(log: Log, file: TextIO) -> None:
    """Write only what a walk is made from. BSSIDs become serial numbers, so there is no key."""
    public = log.public()
    origin = SPARSE if log.sparse else GENERATED if log.kind == GENERATED else "anonymised"
    file.write("time_s,last_seen_s,bssid,ssid,rssi,origin" + ",device" * (log.device is not None))
    file.write("\n")
    for row in log.first_ms.argsort(kind="stable"):
        number = int(log.access_point[row])
        device = "" if log.device is None else f",device-{log.device[row] + 1}"
        file.write(
            f"{log.first_ms[row] / 1000:.15g},{log.last_ms[row] / 1000:.15g},"
            f"{bssid_of(made_up_address(number + 1))},{'public' if public[number] else 'private'},"
            f"{_cell(log.rssi_dbm[row])},{origin}{device}\n"
        )


def _cell(rssi_dbm: float | None) -> str:
    return "" if rssi_dbm is None or math.isnan(rssi_dbm) else f"{rssi_dbm:.15g}"


class Recorder:
    """Scans into a file. Each scan is on disk before the next begins."""

    def __init__(self, source: str, path: Path, report: Callable[[str], None]) -> None:
        self.scans = 0
        self.bssids: set[str] = set()
        self._source = source
        self._path = path
        self._report = report

    async def run(self, interval_s: float, scans: float, duration_s: float) -> None:
        """Record until either limit is reached. Only a failure of the first scan is fatal."""
        # Times follow the monotonic clock, since a Pi may set its date in the middle of a walk.
        began, began_at = datetime.now(UTC), time.monotonic()
        # A walk's log says where its owner lives.
        with create(self._path, private=True) as file:
            while True:
                next_at = time.monotonic() + interval_s
                try:
                    sightings = await scan(self._source)
                except FogwalkError as error:
                    if not self.scans:
                        raise
                    self._report(f"{error} (still recording)")
                else:
                    moment = began + timedelta(seconds=time.monotonic() - began_at)
                    self._write(file, moment, sightings)
                if self.scans >= scans or max(next_at, time.monotonic()) - began_at > duration_s:
                    return
                await asyncio.sleep(next_at - time.monotonic())

    def _write(self, file: TextIO, moment: datetime, sightings: list[Sighting]) -> None:
        writer = csv.writer(file, lineterminator="\n")
        if not self.scans:
            writer.writerow(["time", "bssid", "ssid", "rssi"])
            # Without this, a power cut could lose the file's name and so all of the file.
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
        stamp = moment.isoformat(timespec="milliseconds")
        writer.writerows([stamp, bssid, _inert(ssid), _cell(dbm)] for bssid, ssid, dbm in sightings)
        file.flush()
        os.fsync(file.fileno())
        self.scans += 1
        self.bssids.update(sighting.bssid for sighting in sightings)
        self._report(f"scan {self.scans}: {len(sightings)} visible, {len(self.bssids)} so far")


def _inert(ssid: str) -> str:
    """An SSID that no spreadsheet takes for a formula, even one that splits at semicolons."""
    return re.sub(r"(^|;)(?=[\s\"]*[=+@-])", r"\1'", plain(ssid))
