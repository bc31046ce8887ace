# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""Checks a trace of whole connections that carried RPC and RDS echoes, from any system.

usage: firings.py TRACE ECHO_BYTES DEVICE
A line is a firing if it ends as Linux prints one: "rdmaport_NAME: id=... FIELD=VALUE...".
"""
import re
import sys
from pathlib import Path

SOURCE = (Path(__file__).resolve().parents[2] / "os/probes.h").read_text()
# For each probe, the kind of each argument.
PROBES = {name: {"id": "pointer", **{field: kind for kind, field in re.findall(r"ARG\((\w+), (\w+)\)", arguments)}}
          for name, arguments in re.findall(r"^#define OS_PROBE_([a-z]+)\(ARG\) (.*)", SOURCE, re.M)}
RECEIVE, SEND, WRITE, READ, EXPOSE, REVOKE = range(1, 7)
REMOTE_READ, REMOTE_WRITE = 1 << 4, 1 << 5


def require(condition, *why):
    if not condition:
        raise AssertionError(*why)


def parse(text):
    firings = []
    for name, rest in re.findall(r"rdmaport_(\w+): (id=.*)", text):
        fields = dict(pair.split("=") for pair in rest.split())
        require(list(fields) == list(PROBES[name]), "the fields differ from the list's", name, rest)
        firings.append({"probe": name, **{field: int(value) if PROBES[name][field] == "number" else value
                                          for field, value in fields.items()}})
    return firings


def select(firings, probe, **wanted):
    return [firing for firing in firings if firing["probe"] == probe and wanted.items() <= firing.items()]


def check_states(firings):
    """An id's address may be used again, once it has closed."""
    states = {}
    for firing in select(firings, "state"):
        first = "offered" if firing["from"] == "offered" else "idle"
        require(states.pop(firing["id"], first) == firing["from"], "it was in another state", firing)
        if firing["to"] != "closed":
            states[firing["id"]] = firing["to"]
    require(not states, "never closed", states)
    for step in ("connecting", "accepting"):
        require(select(firings, "state", **{"from": step, "to": "established", "status": 0}), "none was", step)


def check_pairs(firings, first, second, names, same):
    """Each `first` is followed by one `second` with the same `names`, and the two agree on `same`."""
    pending = {}
    for firing in firings:
        if firing["probe"] in (first, second):
            name = tuple(firing[field] for field in names)
            require((name in pending) == (firing["probe"] == second), "out of turn", firing)
            if firing["probe"] == first:
                pending[name] = firing
            else:
                require(pending.pop(name)[same] == firing[same], same, "has changed", firing)
    require(not pending, "no", second, pending)


def check(firings, echo_bytes, is_iwarp=True):
    require({firing["probe"] for firing in firings} == set(PROBES), "a probe never fired")
    check_states(firings)
    check_pairs(firings, "post", "completion", ["wr"], "op")
    check_pairs(firings, "expose", "revoke", ["id", "key"], "bytes")
    rpc_client = [firing for firing in firings if firing.get("who") == "rpc-client"]
    check_pairs(rpc_client, "call", "reply", ["id", "xid"], "who")

    def sizes(probe, **wanted):
        return {firing["bytes"] for firing in select(firings, probe, **wanted)}

    require(sizes("completion", op=RECEIVE, status=0) <= sizes("post", op=SEND), "received what nobody sent")
    for access, op in ((REMOTE_READ, READ), (REMOTE_WRITE, WRITE)):
        require(any(firing["flags"] & access and firing["bytes"] >= echo_bytes for firing in select(firings, "expose")),
                "the echo was not exposed with", access)
        require(max(sizes("completion", op=op, status=0)) >= echo_bytes, "the echo was not moved by", op)
    for probe in ("call", "reply"):
        client, server = ([(firing["xid"], firing["bytes"]) for firing in select(firings, probe, who=who)]
                          for who in ("rpc-client", "rpc-server"))
        require(sorted(client) == sorted(server), "the two ends disagree", probe, client, server)
        require(any(echo_bytes <= size < echo_bytes + 256 for _, size in client), "no echo's", probe, client)
    require(any(firing["granted"] > 1 for firing in select(firings, "credits", who="rpc-client")), "no RPC credits")
    rds_has_credits = any(firing["granted"] > 0 for firing in select(firings, "credits", who="rds"))
    require(rds_has_credits == is_iwarp, "RDS has credits on iWARP, and RNR retry elsewhere")


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    trace = parse(Path(sys.argv[1]).read_text())
    check(trace, int(sys.argv[2]), sys.argv[3] == "siw")
    print(", ".join(f"{len(select(trace, probe))} {probe}" for probe in PROBES))
