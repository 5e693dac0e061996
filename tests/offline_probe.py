"""Run a shell command in a new network namespace, and count its attempts to reach a network.

Usage: unshare --map-root-user --net python offline_probe.py COMMAND

The namespace has only a loopback interface, so no packet can leave it. The kernel counts every
send or connect without a route, and every datagram to a closed port (a local DNS stub).
"""

import socket
import subprocess
import sys
from pathlib import Path


def count_network_attempts():
    lines = [line.split() for line in Path("/proc/net/snmp").read_text().splitlines()]
    counters = {
        names[0] + name: value
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
    }
    if (ipv6_path := Path("/proc/net/snmp6")).exists():
        counters |= dict(line.split() for line in ipv6_path.read_text().splitlines())
    names = "Ip:OutNoRoutes", "Udp:NoPorts", "Ip6OutNoRoutes", "Udp6NoPorts"
    return sum(int(counters.get(name, 0)) for name in names)


def main():
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        sys.exit("The routing table is not empty. Run this script in a new network namespace.")
    # Positive controls, both inside the namespace: no route while loopback is down, then no port.
    with socket.socket(type=socket.SOCK_DGRAM) as control_socket:
        control_socket.connect_ex(("127.0.0.1", 9))
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        control_socket.sendto(b"", ("127.0.0.1", 9))
    baseline_count = count_network_attempts()
    if baseline_count != 2:
        sys.exit(f"The kernel counted {baseline_count} of the 2 control attempts.")
    subprocess.run(sys.argv[1], shell=True, check=True)
    if attempt_count := count_network_attempts() - baseline_count:
        sys.exit(f"The command made {attempt_count} attempts to reach a network.")


if __name__ == "__main__":
    main()
