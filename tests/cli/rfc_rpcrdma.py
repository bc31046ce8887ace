# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""The messages of RPC-over-RDMA version 1 (RFC 8166) and ONC RPC (RFC 5531). It shares nothing with the library."""
import collections
import struct

RDMA_MSG, RDMA_NOMSG, RDMA_ERROR = 0, 1, 4
ERR_VERS, ERR_CHUNK = 1, 2
SUCCESS, PROG_UNAVAIL, PROG_MISMATCH, PROC_UNAVAIL, GARBAGE_ARGS = range(5)
ECHO_PROGRAM, NULL, ECHO = 0x20049000, 0, 1

Header = collections.namedtuple("Header", "xid version credits kind reads writes reply body")


def words(*values):
    return struct.pack(f">{len(values)}I", *values)


def opaque(data):
    return words(len(data)) + data + bytes(-len(data) % 4)


def call(xid, procedure, program=ECHO_PROGRAM, version=1, rpc_version=2, credential=words(0, 0)):
    return words(xid, 0, rpc_version, program, version, procedure) + credential + words(0, 0)


def accepted(xid, outcome=SUCCESS):
    return words(xid, 1, 0, 0, 0, outcome)


def segment(region):
    return struct.pack(">IIQ", region.stag, len(region.data), region.base)


def chunk(regions):
    return words(len(regions)) + b"".join(map(segment, regions))


def header(xid, kind=RDMA_MSG, reads=(), write=None, reply=None, version=1, credits=8):
    """`reads` holds (position, region); `write` and `reply` hold the regions of one chunk each."""
    read_list = b"".join(words(1, position) + segment(region) for position, region in reads) + words(0)
    write_list = (words(1) + chunk(write) if write else b"") + words(0)
    reply_chunk = words(1) + chunk(reply) if reply else words(0)
    return words(xid, version, credits, kind) + read_list + write_list + reply_chunk


def parse(message):
    """A segment becomes (handle, length, offset). The body of an RDMA_ERROR is left as it is."""
    at = 0

    def take(layout):
        nonlocal at
        values = struct.unpack_from(">" + layout, message, at)
        at += struct.calcsize(">" + layout)
        return values

    def take_chunk():
        return [take("IIQ") for _ in range(*take("I"))]

    fixed, reads, writes, reply = take("IIII"), [], [], None
    if fixed[3] != RDMA_ERROR:
        while take("I") == (1,):
            reads.append((*take("I"), take("IIQ")))
        while take("I") == (1,):
            writes.append(take_chunk())
        reply = take_chunk() if take("I") == (1,) else None
    return Header(*fixed, reads, writes, reply, message[at:])
