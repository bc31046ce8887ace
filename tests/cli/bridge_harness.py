# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""What the tests of `bridge` share: TCP framing, bridges, and a link that can be cut."""
import contextlib
import ctypes
import select
import socket
import struct
import threading

import harness
import rfc_iwarp as iwarp
import rfc_rpcrdma as rpc

NFS, REMOVE, LAST = 100003, 12, 1 << 31


def take(connection, count):
    data = bytearray()
    while len(data) < count:
        part = connection.recv(count - len(data))
        if not part:
            raise EOFError
        data += part
    return bytes(data)


def take_record(connection):
    mark, = struct.unpack(">I", take(connection, 4))
    return take(connection, mark & ~LAST) + (b"" if mark & LAST else take_record(connection))


def record(message):
    return rpc.words(LAST | len(message)) + message


def p9(kind, tag, body=b""):
    return struct.pack("<IBH", 7 + len(body), kind, tag) + body


def take_p9(connection):
    size = take(connection, 4)
    return size + take(connection, int.from_bytes(size, "little") - 4)


def version(kind, msize):
    return p9(kind, 0xffff, struct.pack("<IH", msize, 8) + b"9P2000.L")


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


def fall_silent(connection):
    """Drops every segment that reaches this socket, as a dead host would."""
    so_attach_filter, accept_nothing = 26, ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
    connection.setsockopt(socket.SOL_SOCKET, so_attach_filter, struct.pack("HP", 1, ctypes.addressof(accept_nothing)))


class Link:
    """A TCP proxy for one connection at a time, to stand between two bridges."""

    def __init__(self, port):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = "127.0.0.1:%d" % self.listener.getsockname()[1]
        self.target = ("127.0.0.1", port)
        self.lock = threading.Lock()
        self.peers = {}
        self.near = None  # the end that the latest connection came in by
        self.loses_replies = False
        self.lost = threading.Event()
        self.is_open = True
        self.thread = threading.Thread(target=self.relay)
        self.thread.start()

    def relay(self):
        while self.is_open:
            with self.lock, contextlib.suppress(OSError):
                for end in select.select([self.listener, *self.peers], [], [], 0)[0]:
                    self.serve(end)
                watched = [self.listener, *self.peers]
            with contextlib.suppress(OSError, ValueError):  # cut() may close them meanwhile
                select.select(watched, [], [], 0.05)

    def serve(self, end):
        if end is self.listener:
            self.near, far = end.accept()[0], socket.create_connection(self.target)
            self.peers.update({self.near: far, far: self.near})
            for each in (self.near, far):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        elif end in self.peers:
            try:
                data = end.recv(1 << 16)
                if not data:
                    raise EOFError
                if self.loses_replies and self.peers[end] is self.near:
                    self.lost.set()
                else:
                    self.peers[end].sendall(data)
            except (EOFError, OSError):
                self.drop(end, socket.socket.close)

    def drop(self, end, close):
        other = self.peers.pop(end)
        del self.peers[other]
        close(end)
        close(other)

    def cut(self, close=socket.socket.close):
        with self.lock:
            self.loses_replies = False
            self.lost.clear()
            while self.peers:
                self.drop(next(iter(self.peers)), close)

    def close(self):
        self.is_open = False
        self.thread.join()
        self.cut()
        self.listener.close()


class BridgeTest(harness.CommandTest):
    def bridge(self, protocol, source, target, *words, **options):
        process = self.start("bridge", protocol, "--from", source, "--to", target, *harness.IWARP, *words, **options)
        server = harness.Server(process)
        self.addCleanup(lambda: server.process.returncode is None and self.assertEqual(server.stop()[0], 0))
        return server

    def both_bridges(self, protocol, *words, has_link=False):
        """TCP client, `front`, RDMA (through `link`), `back`, and the TCP server that `accept` stands for."""
        target, self.accept = self.tcp_server()
        self.back = self.bridge(protocol, "rdma://127.0.0.1:0", target, *words)
        if has_link:
            self.link = Link(self.back.port)
            self.addCleanup(self.link.close)
        middle = self.link if has_link else self.back
        self.front = self.bridge(protocol, "tcp://127.0.0.1:0", "rdma://" + middle.address, *words)

    def pair(self):
        return self.connect(self.front), self.accept()

    def crosses(self, sender, receiver, message):
        sender.sendall(record(message))
        self.assertTrue(take_record(receiver) == message)

    def connect(self, server):
        connection = socket.create_connection(("127.0.0.1", server.port), harness.PATIENCE)
        self.addCleanup(connection.close)
        return connection

    def dial(self, server):
        endpoint = iwarp.Endpoint(self.connect(server))
        endpoint.connect()
        return endpoint

    def tcp_server(self):
        listener = socket.create_server(("127.0.0.1", 0))
        listener.settimeout(harness.PATIENCE)
        self.addCleanup(listener.close)

        def accept():
            connection = listener.accept()[0]
            connection.settimeout(harness.PATIENCE)
            self.addCleanup(connection.close)
            return connection
        return "tcp://127.0.0.1:%d" % listener.getsockname()[1], accept

    def closed_port(self):
        holder = socket.socket()
        self.addCleanup(holder.close)
        holder.bind(("127.0.0.1", 0))
        return "127.0.0.1:%d" % holder.getsockname()[1]

    def is_dropped(self, connection):
        with self.assertRaises((EOFError, ConnectionError)):
            take(connection, 1)

    def is_refused(self, server, request, take_reply):
        connection = self.connect(server)
        with contextlib.suppress(EOFError, ConnectionError):
            connection.sendall(request)
            take_reply(connection)
            return False
        return True

    def logs(self, server, pattern):
        self.assertRegex(harness.read_line(server.process.stderr), pattern)
