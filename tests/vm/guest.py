"""The set-up in docs/deploy.md, followed as root inside the machine that host.py boots."""

import json
import re
import subprocess
import time
import traceback
from pathlib import Path

DEPLOY = "/srv/check/deploy"
NODE_HOME = "/var/lib/fogwalk-node"
HALL, YARD = "02:00:00:0a:00:01", "02:00:00:0a:00:02"
#: It confines Mosquitto to its own folders, as Ubuntu's does from 25.04.
PROFILE = """include <tunables/global>
profile mosquitto /usr/sbin/mosquitto {
  include <abstractions/base>
  include <abstractions/hosts_access>
  include <abstractions/nameservice>
  include <abstractions/openssl>
  network,
  /usr/sbin/mosquitto mr,
  /etc/mosquitto/** r,
  include if exists <local/mosquitto>
}
"""
#: Like many libraries, it keeps a folder in its home.
READER = """import os
def read(path):
    os.makedirs(os.path.expanduser("~/.models"), exist_ok=True)
    return open(path, "rb").read()
"""


def sh(command, status=0, user=None):
    line = ["runuser", "-l", user, "-c", command] if user else ["sh", "-ec", command]
    done = subprocess.run(line, capture_output=True, text=True, timeout=900)
    assert status in (None, done.returncode), f"{command}: {done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def status():
    """By the client alone, as the emulated processor takes long to start a whole command."""
    code = "import fogwalk, json; print(json.dumps(fogwalk.Client().status()))"
    printed = sh(f"/opt/fogwalk/bin/python -c '{code}'", None, "pi")
    return json.loads(printed) if printed.startswith("{") else None


def wait(condition, timeout_s=300):
    """The seconds until the agent's status meets a condition."""
    began = time.monotonic()
    while not ((facts := status()) and condition(facts)):
        assert time.monotonic() < began + timeout_s, facts
        time.sleep(1)
    return time.monotonic() - began


def problem(text):
    return lambda facts: text in (facts["scan"]["problem"] or "")


def sees(visible):
    return lambda facts: (
        not facts["scan"]["problem"] and [node["visible"] for node in facts["nodes"]] == [visible]
    )


def access_point(interface, bssid):
    lines = f"interface={interface}\nbssid={bssid}\nssid=Café {interface}\nchannel=6\nhw_mode=g\n"
    Path(f"/run/{interface}.conf").write_text(lines)
    sh(f"systemd-run --collect --unit=ap-{interface} hostapd /run/{interface}.conf")


def set_up():
    Path("/etc/NetworkManager/conf.d/access-points.conf").write_text(
        "[keyfile]\nunmanaged-devices=interface-name:wlan1;interface-name:wlan2\n"
    )
    sh("nmcli general reload; modprobe mac80211_hwsim radios=3; systemctl disable --now mosquitto")
    sh("useradd -m pi; ln -s /opt/fogwalk/bin/fogwalk /usr/local/bin/")
    sh(f"cp -r {DEPLOY}/systemd/* /etc/systemd/system/; systemctl daemon-reload")
    sh("fogwalk fleet init --broker localhost --device pi --node desktop", user="pi")
    sh("install -D -m 600 /home/pi/desktop.invite /etc/fogwalk/node.invite")
    Path("/etc/fogwalk/fogwalk.toml").write_text(
        f'[agent]\nscan = "nmcli"\n[node]\nbssids = ["{HALL}"]\npool = 0\n'
        '[node.services.read]\nfunction = "/srv/reader.py:read"\n'
    )
    Path("/srv/reader.py").write_text(READER)
    first_run = "fogwalk agent --invite pi.invite >log 2>&1 &"
    sh(
        f"{first_run} until grep -q ready log; do kill -0 $! || exit; sleep 1; done; kill $!; wait",
        user="pi",
    )
    access_point("wlan2", YARD)
    sh("systemctl enable --now fogwalk-broker@pi fogwalk-node fogwalk-agent@pi")
    wait(lambda facts: facts["nodes"], 900)


def a_refusal_by_polkit_is_named():
    wait(problem("polkit"))


def the_documented_rule_lets_the_agent_scan():
    sh(f"cp {DEPLOY}/polkit/*.rules /etc/polkit-1/rules.d/; usermod -aG netdev pi")
    wait(sees(False))


def a_new_access_point_brings_its_node():
    access_point("wlan1", HALL)
    seconds = wait(sees(True))
    assert sh("echo hello | fogwalk submit echo", user="pi") == "hello\n"
    return f"seen after {seconds:.0f} s"


def root_sees_the_node_in_an_ascii_locale():
    shown = sh("LC_ALL=C PYTHONCOERCECLOCALE=0 PYTHONUTF8=0 fogwalk status")
    assert re.search(r"node +desktop: at", shown), shown
    return shown


def a_worker_under_systemd_cannot_read_the_nodes_key():
    keys = (
        "/run/credentials/fogwalk-node.service/node.invite",
        f"{NODE_HOME}/.config/fogwalk/node.invite",
    )
    for key in keys:
        assert Path(key).exists()
        assert "PermissionError" in sh(f"printf {key} | fogwalk submit read", 1, "pi")
    assert sh("printf /etc/hostname | fogwalk submit read", user="pi") == "pi\n"
    sh("systemctl reload fogwalk-node fogwalk-agent@pi")


def an_access_point_that_goes_is_dropped_by_age():
    sh("systemctl stop ap-wlan1")
    seconds = wait(sees(False), 90)
    cache = sh("nmcli -f BSSID device wifi list --rescan no")
    sh("fogwalk trace record walk.csv --scan nmcli --scans 1", user="pi")
    walk = Path("/home/pi/walk.csv").read_text()
    assert YARD in walk and "Café wlan2" in walk and HALL not in walk, walk
    return f"dropped after {seconds:.0f} s; nmcli still lists it: {HALL.upper() in cache}"


def a_restarted_agent_needs_no_broker():
    sh("systemctl stop fogwalk-broker@pi; systemctl restart fogwalk-agent@pi")
    wait(sees(True))
    assert sh("echo hello | fogwalk submit echo", user="pi") == "hello\n"
    sh("systemctl start fogwalk-broker@pi")


def a_refusal_by_iw_is_named():
    assert "CAP_NET_ADMIN" in sh("fogwalk trace record iw.csv --scan iw:wlan0 --scans 1", 1, "pi")


def an_unmanaged_radio_is_a_problem():
    sh("nmcli device set wlan0 managed no")
    wait(problem("does not manage"))
    sh("ip link set wlan0 up; fogwalk trace record /root/iw.csv --scan iw:wlan0 --scans 1")
    assert YARD in Path("/root/iw.csv").read_text()
    sh("nmcli device set wlan0 managed yes")
    wait(sees(False))


def a_radio_that_is_off_is_a_problem():
    sh("nmcli radio wifi off")
    wait(problem("radio is off"))


def apparmors_refusal_gives_a_rule_that_works():
    Path("/etc/apparmor.d/mosquitto").write_text(PROFILE)
    sh("systemctl stop fogwalk-broker@pi; apparmor_parser -r /etc/apparmor.d/mosquitto")
    rule, reload = re.findall(r"`(.*?)`", sh("fogwalk broker", 1, "pi"))
    Path("/etc/apparmor.d/local/mosquitto").write_text(rule + "\n")
    wait(lambda facts: not facts["broker"]["connected"])
    sh(f"{reload}; systemctl start fogwalk-broker@pi")
    wait(lambda facts: facts["broker"]["connected"])


failed = False
for check in (
    set_up,
    a_refusal_by_polkit_is_named,
    the_documented_rule_lets_the_agent_scan,
    a_new_access_point_brings_its_node,
    root_sees_the_node_in_an_ascii_locale,
    a_worker_under_systemd_cannot_read_the_nodes_key,
    a_restarted_agent_needs_no_broker,
    an_access_point_that_goes_is_dropped_by_age,
    a_refusal_by_iw_is_named,
    an_unmanaged_radio_is_a_problem,
    a_radio_that_is_off_is_a_problem,
    apparmors_refusal_gives_a_rule_that_works,
):
    try:
        print(f"ok: {check.__name__}", check() or "")
    except Exception:
        failed = True
        print(f"FAILED: {check.__name__}", traceback.format_exc())
        if check is set_up:
            break
logs = "journalctl --no-pager -n 60 -t fogwalk-agent -t fogwalk-node -t fogwalk-broker"
print(sh(logs) if failed else "All checks passed.")
