"""How long a million rows take to load, and in how much memory: make bench BENCH=traces

Each file is loaded by a fresh process, whose time includes starting Python.
"""

import argparse
import gzip
import os
import sys
import time
from datetime import datetime, timedelta

import targets
from targets import at_most

ROWS = 1_000_000
TARGET_S, TARGET_MIB = 5, 300
LOAD = """
import pathlib, sys
from fogwalk_emulator.traces import load_walk
assert not load_walk(pathlib.Path(sys.argv[1])).skipped
"""
WIGLE = (
    "WigleWifi-1.6,appRelease=2.50\nMAC,SSID,AuthMode,FirstSeen,Channel,Frequency,RSSI,"
    "CurrentLatitude,CurrentLongitude,AltitudeMeters,AccuracyMeters,RCOIs,MfgrId,Type",
    "{0},{1},[WPA2-PSK-CCMP][ESS],{2},6,2437,{3},48.1371079,11.5753822,519.3,4.7,,,WIFI",
)
# Header, row, and rows per access point. A summary and a server export list each only once.
KINDS = {
    "plain.csv": ("time,bssid,ssid,rssi", "{5:.3f},{0},{1},{3}", 20),
    "spreadsheet.csv": ("Time;MAC;SSID;RSSI", '"{2:%d.%m.%Y %H:%M:%S}";"{0}";"{1}";"{3},0"', 20),
    "wigle.csv": (*WIGLE, 2),
    "wigle.csv.gz": (*WIGLE, 2),
    "wigle-export.csv": (*WIGLE, 1),
    "airodump.log.csv": (
        "LocalTime, GPSTime, ESSID, BSSID, Power, Security, Latitude, Longitude, "
        "Latitude Error, Longitude Error, Type",
        "{2},{2},{1},{0},{3},WPA2 ,48.137107,11.575382,0.000,0.000,AP",
        20,
    ),
    "airodump.csv": (
        "BSSID, First time seen, Last time seen, channel, Speed, Privacy, Cipher, Authentication, "
        "Power, # beacons, # IV, LAN IP, ID-length, ESSID, Key",
        "{0}, {2}, {4},  6, 130, WPA2, CCMP, PSK, {3},  25,  0,   0.  0.  0.  0,  9, {1}, ",
        1,
    ),
}


def write(path, header, row, repeats):
    """Five rows a second. Access points come in groups of 50, each seen `repeats` times."""
    began = datetime(2026, 3, 4, 9)
    with gzip.open(path, "wt", 6) if path.suffix == ".gz" else path.open("w") as file:
        print(header, file=file)
        for index in range(ROWS):
            number = index // (50 * repeats) * 50 + index % 50
            bssid = ((number + 1) * 0x9E3779B97F4B % 2**48).to_bytes(6).hex(":")
            first = began + timedelta(seconds=index // 5)
            last = first + timedelta(seconds=index % 90)
            cells = bssid, f"network-{number}", first, -40 - index % 53, last, index / 5
            print(row.format(*cells), file=file)


def measure(path):
    began = time.perf_counter()
    child = os.posix_spawn(sys.executable, [sys.executable, "-c", LOAD, path], os.environ)
    _, status, usage = os.wait4(child, 0)
    if status:
        sys.exit(f"{path.name} did not load")
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak_mib


def load(options):
    for name in options.layout or KINDS:
        with targets.scratch() as folder:
            write(folder / name, *KINDS[name])
            wall_s, cpu_s, peak_mib = measure(folder / name)
        yield at_most(f"{name}, a million rows ({cpu_s:.1f} s of CPU)", wall_s, TARGET_S, "s")
        yield at_most(f"{name}, peak memory", peak_mib, TARGET_MIB, "MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layout", action="append", choices=KINDS, help="by default all")
    sys.exit(targets.check([load], parser))
