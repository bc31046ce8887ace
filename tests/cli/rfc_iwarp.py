# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""An iWARP endpoint that shares nothing with the library: MPA (RFC 5044, 6581), DDP (RFC 5041) and RDMAP (RFC 5040).
It asserts on whatever those forbid."""
import socket
import struct

REQUEST_KEY, REPLY_KEY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
MARKERS, CRC, REJECTED, ENHANCED = 0x80, 0x40, 0x20, 0x10
TAGGED, LAST, DDP_VERSION, RDMAP_VERSION = 0x80, 0x40, 0x01, 0x40
WRITE, READ_REQUEST, READ_RESPONSE, SEND, SEND_INVALIDATE, SEND_SOLICITED, SEND_BOTH, TERMINATE = range(8)
SEND_QUEUE, READ_QUEUE, TERMINATE_QUEUE = range(3)


def crc_of_byte(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


CRC_TABLE = [crc_of_byte(value) for value in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ CRC_TABLE[(crc ^ byte) & 0xFF]
    return struct.pack("<I", crc ^ 0xFFFFFFFF)


assert crc32c(bytes(32)) == bytes.fromhex("aa36918a")  # RFC 3720 B.4


class Closed(Exception):
    pass


class Terminated(Closed):
    pass


def startup_frame(key, flags, revision, private=b""):
    return key + struct.pack(">BBH", flags, revision, len(private)) + private


def untagged(opcode, queue, msn, payload, offset=0, last=True):
    return struct.pack(">BBIIII", DDP_VERSION | LAST * last, RDMAP_VERSION | opcode, 0, queue, msn, offset) + payload


def tagged(opcode, stag, offset, payload, last=True):
    return struct.pack(">BBIQ", TAGGED | DDP_VERSION | LAST * last, RDMAP_VERSION | opcode, stag, offset) + payload


class Region:
    def __init__(self, stag, data, access):
        self.stag, self.base, self.data, self.access = stag, stag << 32, bytearray(data), access
        self.moved = 0

    def span(self, offset, length):
        start = offset - self.base
        assert 0 <= start and start + length <= len(self.data), "access out of bounds"
        self.moved += length
        return slice(start, start + length)


class Endpoint:
    segment_bytes = 1400

    def __init__(self, connection):
        self.socket = connection
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.crc = False
        self.regions = {}
        self.sent_msn = [0, 0, 0]
        self.received_msn = [0, 0, 0]
        self.partial = b""
        self.messages = []
        self.responses = 0

    def take(self, count):
        data = b""
        while len(data) < count:
            try:
                more = self.socket.recv(count - len(data))
            except ConnectionResetError:
                more = b""
            if not more:
                raise Closed()
            data += more
        return data

    def take_startup(self, key):
        assert self.take(16) == key
        flags, revision, length = struct.unpack(">BBH", self.take(4))
        assert not flags & MARKERS and length <= 512
        return flags, revision, self.take(length)

    def connect(self, revision=2, crc=True, private=b""):
        """Returns the responder's private data."""
        depths = struct.pack(">HH", 16, 16) if revision == 2 else b""
        self.socket.sendall(startup_frame(REQUEST_KEY, CRC * crc | ENHANCED * bool(depths), revision, depths + private))
        flags, answered_revision, data = self.take_startup(REPLY_KEY)
        if flags & REJECTED:
            raise Closed()
        assert answered_revision == revision and bool(flags & ENHANCED) == bool(depths)
        self.crc = crc or bool(flags & CRC)
        return data[len(depths):]

    def accept(self, reject=False):
        """Declines peer-to-peer mode. Returns the request's flags."""
        flags, revision, data = self.take_startup(REQUEST_KEY)
        assert revision == 2 and flags & ENHANCED
        inbound, outbound = (depth & 0x3FFF for depth in struct.unpack_from(">HH", data))
        self.crc = bool(flags & CRC)
        reply_flags = ENHANCED | flags & CRC | REJECTED * reject
        self.socket.sendall(startup_frame(REPLY_KEY, reply_flags, 2, struct.pack(">HH", outbound, inbound)))
        return flags

    def frame(self, segment):
        body = struct.pack(">H", len(segment)) + segment + bytes(-(len(segment) + 2) % 4)
        return body + (crc32c(body) if self.crc else bytes(4))

    def put_pieces(self, data, make_segment):
        size = self.segment_bytes
        self.socket.sendall(b"".join(self.frame(make_segment(at, data[at:at + size], at + size >= len(data)))
                                     for at in range(0, max(len(data), 1), size)))

    def put_untagged(self, opcode, queue, data):
        self.sent_msn[queue] += 1
        self.put_pieces(data, lambda at, piece, last: untagged(opcode, queue, self.sent_msn[queue], piece, at, last))

    def put_tagged(self, opcode, stag, offset, data):
        self.put_pieces(data, lambda at, piece, last: tagged(opcode, stag, offset + at, piece, last))

    def expose(self, data, access):
        """`access` is the opcode that the peer may use."""
        stag = 0x100 * (len(self.regions) + 1) + 0x5A
        self.regions[stag] = Region(stag, data, access)
        return self.regions[stag]

    def send(self, message):
        self.put_untagged(SEND, SEND_QUEUE, message)

    def write(self, stag, offset, data):
        self.put_tagged(WRITE, stag, offset, data)

    def read(self, stag, offset, length):
        sink, wanted = self.expose(bytes(length), READ_RESPONSE), self.responses + 1
        self.put_untagged(READ_REQUEST, READ_QUEUE, struct.pack(">IQIIQ", sink.stag, sink.base, length, stag, offset))
        while self.responses < wanted:
            self.step()
        return bytes(sink.data)

    def receive(self):
        while not self.messages:
            self.step()
        return self.messages.pop(0)

    def step(self):
        """Handles one FPDU."""
        head = self.take(2)
        length = int.from_bytes(head, "big")
        rest = self.take(length + -(length + 2) % 4 + 4)
        assert not self.crc or crc32c(head + rest[:-4]) == rest[-4:], "bad CRC"
        assert not any(rest[length:-4]), "the pad is not zero"
        ddp, rdmap, segment = rest[0], rest[1], rest[2:length]
        assert ddp & 0x3F == DDP_VERSION and rdmap & 0xF0 == RDMAP_VERSION
        (self.on_tagged if ddp & TAGGED else self.on_untagged)(rdmap & 0x0F, bool(ddp & LAST), segment)

    def on_tagged(self, opcode, last, segment):
        (stag, offset), payload = struct.unpack_from(">IQ", segment), segment[12:]
        if payload:
            region = self.regions[stag]
            assert region.access == opcode, "no such access was granted"
            region.data[region.span(offset, len(payload))] = payload
        self.responses += opcode == READ_RESPONSE and last

    def on_untagged(self, opcode, last, segment):
        (invalidate, queue, msn, offset), payload = struct.unpack_from(">IIII", segment), segment[16:]
        assert queue == {READ_REQUEST: READ_QUEUE, TERMINATE: TERMINATE_QUEUE}.get(opcode, SEND_QUEUE)
        assert msn == self.received_msn[queue] + 1
        self.received_msn[queue] += last
        if opcode == TERMINATE:
            raise Terminated(payload[:4].hex())
        if opcode == READ_REQUEST:
            sink, sink_offset, length, source, source_offset = struct.unpack(">IQIIQ", payload)
            if length == 0:
                return self.put_tagged(READ_RESPONSE, sink, sink_offset, b"")
            region = self.regions[source]
            assert region.access == READ_REQUEST, "no such access was granted"
            return self.put_tagged(READ_RESPONSE, sink, sink_offset, region.data[region.span(source_offset, length)])
        assert offset == len(self.partial)
        self.partial += payload
        if last:
            if opcode in (SEND_INVALIDATE, SEND_BOTH):
                self.regions[invalidate].access = None
            self.messages.append(self.partial)
            self.partial = b""
