#!/usr/bin/python3
# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""An iWARP initiator that sends its first message right behind the MPA reply, and then only answers.

Written from RFC 5040, 5041, 5044 and 6581. The message is the one that opens an rping exchange, so a server that has
seen it asks to read the advertised buffer. Usage: initiator.py PORT COUNT
"""

import socket
import struct
import sys
from typing import BinaryIO

ENHANCED_REVISION_2 = 0x1002
TAGGED_LAST, UNTAGGED_LAST = 0xC1, 0x41
READ_REQUEST, READ_RESPONSE, SEND = 0x41, 0x42, 0x43
BUFFER_BYTES = 64


def fpdu(ulpdu: bytes) -> bytes:
    framed = struct.pack(">H", len(ulpdu)) + ulpdu
    return framed + bytes(-len(framed) % 4) + bytes(4)


def read_ulpdu(stream: BinaryIO) -> bytes:
    length, = struct.unpack(">H", stream.read(2))
    return stream.read(length + -(length + 2) % 4 + 4)[:length]


def converse(port: int) -> int:
    """Returns how many empty Reads the server made before it acted on the message."""
    advertisement = struct.pack(">BBIIII", UNTAGGED_LAST, SEND, 0, 0, 1, 0) + struct.pack(">QII", 0, 1, BUFFER_BYTES)
    with socket.create_connection(("127.0.0.1", port), timeout=30) as link, link.makefile("rb") as stream:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.sendall(b"MPA ID Req Frame" + struct.pack(">HHHH", ENHANCED_REVISION_2, 4, 1, 1))
        key, _, length = struct.unpack(">16sHH", stream.read(20))
        stream.read(length)
        link.sendall(fpdu(advertisement))
        assert key == b"MPA ID Rep Frame", key
        empty_reads = 0
        while True:
            _, opcode, sink_key, sink_offset, size = struct.unpack_from(">BB16xIQI", read_ulpdu(stream))
            assert opcode == READ_REQUEST and size in (0, BUFFER_BYTES), (opcode, size)
            if size:
                return empty_reads
            link.sendall(fpdu(struct.pack(">BBIQ", TAGGED_LAST, READ_RESPONSE, sink_key, sink_offset)))
            empty_reads += 1


def main() -> None:
    port, count = map(int, sys.argv[1:])
    nudges = [converse(port) for _ in range(count)]
    print(f"{len(nudges)} of {count} connections, {sum(nudges)} nudges")


if __name__ == "__main__":
    main()
