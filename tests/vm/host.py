"""Boots a Debian 13 machine with simulated Wi-Fi radios, and runs guest.py in it. See `make vm`.

It needs root, mmdebstrap, mke2fs and qemu-system-x86_64. The machine has no network. Debian is
installed once, in the folder that is given, and every run makes a fresh disk from it.
"""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGES = """linux-image-amd64 systemd-sysv udev kmod dbus libpam-systemd polkitd sudo apparmor
network-manager wpasupplicant hostapd iw rfkill iproute2 python3-venv mosquitto"""
UNIT = """[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=oneshot
ExecStart=/usr/bin/python3 -u /srv/check/guest.py
StandardOutput=tty
TTYPath=/dev/ttyS0
"""
#: The processor is emulated, so that this runs inside another virtual machine too.
QEMU = """qemu-system-x86_64 -accel tcg -cpu Nehalem -m 2G -nic none -display none -serial stdio
-no-reboot -drive file=disk,format=raw,if=virtio -kernel root/vmlinuz -initrd root/initrd.img"""
BOOT = """root=/dev/vda rw console=ttyS0 quiet loglevel=1 panic=-1 systemd.wants=check.service
systemd.mask=serial-getty@ttyS0.service"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


def install(root):
    """As docs/deploy.md does, but by chroot and from wheels, as the machine is slow and offline."""
    share, pip = root / "srv/check", [sys.executable, "-m", "pip", "-q"]
    for old in (share, root / "opt/fogwalk"):
        shutil.rmtree(old, ignore_errors=True)
    shutil.copytree(ROOT / "deploy", share / "deploy")
    shutil.copy(Path(__file__).with_name("guest.py"), share)
    run(*pip, "wheel", "--no-deps", f"--wheel-dir={share}", ROOT)
    for_guest = ["--only-binary=:all:", "--python-version=3.13", f"--dest={share}"]
    run(*pip, "download", *for_guest, *share.glob("*.whl"))
    inside = ["chroot", root, "env", "-i", "PATH=/usr/bin"]
    run(*inside, "python3", "-m", "venv", "/opt/fogwalk")
    run(*inside, "/opt/fogwalk/bin/pip", "install", "-q", "--no-index", "-f/srv/check", "fogwalk")
    (root / "etc/systemd/system/check.service").write_text(UNIT)
    (root / "etc/hostname").write_text("pi\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost pi\n")


def main(folder):
    root, disk = folder / "root", folder / "disk"
    if not root.exists():
        shutil.rmtree(draft := folder / "draft", ignore_errors=True)
        folder.mkdir(parents=True, exist_ok=True)
        run("mmdebstrap", "--variant=apt", f"--include={PACKAGES}", "trixie", draft)
        draft.rename(root)
    install(root)
    try:
        run("mke2fs", "-qF", "-t", "ext4", "-d", root, disk, "4G")
        boot = ["timeout", "3600", *QEMU.split(), "-append", " ".join(BOOT.split())]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen(boot, cwd=folder, text=True, errors="replace", **pipes) as machine:
            passed = False
            for line in machine.stdout:
                print(line, end="", flush=True)
                passed |= line.startswith("All checks passed.")
    finally:
        disk.unlink(missing_ok=True)
    if not passed:
        sys.exit("The check in the virtual machine failed; see above.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
