"""Test hosts: network namespaces on a bridge that has a namespace of its own, so no packet leaves them."""

import os
import secrets
import shutil
import socket
import subprocess
from pathlib import Path

import pytest


def require(*programs, root=False):
    missing = [program for program in programs if not shutil.which(program)]
    missing += ["root"] if root and os.geteuid() else []
    if missing:
        (pytest.fail if os.environ.get("HMR_REQUIRE_ALL") else pytest.skip)(f"needs {', '.join(missing)}")


def free_addresses(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    for each in sockets:
        each.close()
    return addresses


class Network:
    def __init__(self, hosts):
        require("ip", "nft", root=True)
        prefix = f"hmr{secrets.token_hex(3)}"
        self.spaces = {host: f"{prefix}-{number}" for number, host in enumerate(hosts)}
        self.switch = f"{prefix}-switch"
        addresses = {host: f"10.77.0.{number + 1}" for number, host in enumerate(hosts)}
        self._ip("netns", "add", self.switch)
        self._ip("-n", self.switch, "link", "add", "name", "lan", "up", "type", "bridge")
        for number, (host, space) in enumerate(self.spaces.items()):
            self._ip("netns", "add", space)
            self._ip("-n", self.switch, "link", "add", f"port{number}", "type", "veth", "peer", "eth0", "netns", space)
            self._ip("-n", self.switch, "link", "set", f"port{number}", "master", "lan", "up")
            self._ip("-n", space, "address", "add", f"{addresses[host]}/24", "dev", "eth0")
            for device in ("lo", "eth0"):
                self._ip("-n", space, "link", "set", device, "up")
            self.etc(host).mkdir(parents=True)
            names = "".join(f"{address} {name}\n" for name, address in addresses.items())
            (self.etc(host) / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
            (self.etc(host) / "resolv.conf").write_text("nameserver 127.0.0.1\n")

    def _ip(self, *arguments):
        subprocess.run(["ip", *arguments], check=True)

    def etc(self, host):
        """Files here replace those in /etc, for that host."""
        return Path("/etc/netns", self.spaces[host])

    def on(self, host, *arguments):
        return ["ip", "netns", "exec", self.spaces[host], *map(str, arguments)]

    def firewall(self, host, inbound, outbound="accept"):
        chains = [
            f"chain {hook} {{\ntype filter hook {hook} priority 0\n{rules}\n}}\n"
            for hook, rules in (("input", inbound), ("output", outbound))
        ]
        rules = f"flush ruleset\ntable inet test {{\n{''.join(chains)}}}\n"
        subprocess.run(self.on(host, "nft", "-f", "-"), input=rules, text=True, check=True)

    def close(self):
        for host in self.spaces:
            shutil.rmtree(self.etc(host))
        for space in [*self.spaces.values(), self.switch]:
            self._ip("netns", "delete", space)
