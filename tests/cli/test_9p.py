# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""`ping 9p` and `serve 9p`, against each other and against scripted peers."""
import contextlib
import socket
import struct

import harness
import rfc_iwarp as iwarp

RLERROR, TVERSION, RVERSION, TATTACH, RERROR, TREAD, RREAD, TWRITE, RWRITE = 7, 100, 101, 104, 107, 116, 117, 118, 119
NO_TAG = 0xFFFF


def message(kind, tag, body):
    return struct.pack("<IBH", 7 + len(body), kind, tag) + body


def text(letters):
    return struct.pack("<H", len(letters)) + letters


def version(kind, msize, dialect):
    return message(kind, NO_TAG, struct.pack("<I", msize) + text(dialect))


class Ping(harness.CommandTest):
    def ping(self, answer):
        """The server sends answer(dialect) for each Tversion. `self.offers` gets the dialects that were offered."""
        def behave(connection):
            peer, offers = iwarp.Endpoint(connection), []
            peer.accept()
            with contextlib.suppress(iwarp.Closed):
                while True:
                    request = peer.receive()
                    self.assertEqual(request, version(TVERSION, 1 << 20, request[13:]))
                    offers.append(request[13:])
                    if reply := answer(offers[-1]):
                        peer.send(reply)
            return offers

        address, self.offers = self.script_server(behave)
        self.addCleanup(self.offers.result)
        return "ping", "9p", address, *harness.IWARP, "--timeout", harness.PATIENCE

    def test_dialect_and_msize(self):
        said = self.succeeds(*self.ping(lambda dialect: version(RVERSION, 65536, dialect)), "-c", 3)
        self.assertIn("via iwarp: dialect 9P2000.L, msize 65536\n", said)
        self.assertEqual(self.offers.result(), [b"9P2000.L"] * 3)

    def test_lesser_dialects_are_tried(self):
        replies = {b"9P2000.L": message(RERROR, NO_TAG, text(b"no")), b"9P2000.u": version(RVERSION, 8192, b"unknown"),
                   b"9P2000": version(RVERSION, 8192, b"9P2000")}
        result = self.result(*self.ping(replies.get))
        self.assertEqual((result["dialect"], result["msize"], result["count"]), ("9P2000", 8192, 5))

    def test_no_dialect_in_common(self):
        self.fails("version", "takes none of", *self.ping(lambda _: message(RLERROR, NO_TAG, bytes(4))))

    def test_the_servers_text_stays_text(self):
        result = self.result(*self.ping(lambda _: version(RVERSION, 8192, b'9P"\x1b[2J\n\xff')))
        self.assertEqual(result["dialect"], '9P"?[2J??')

    def test_silence(self):
        self.fails("timeout", "no answer within 1.00 s", *self.ping(lambda _: None), "--timeout", 1)

    def test_a_closed_port(self):
        with socket.socket() as reserved:
            reserved.bind(("127.0.0.1", 0))
            self.fails("refused", "cannot connect", "ping", "9p", "127.0.0.1:%d" % reserved.getsockname()[1])

    def test_it_takes_no_size(self):
        self.fails("usage", "takes no --size", "ping", "9p", "127.0.0.1:0", "-s", 1)


class Serve(harness.CommandTest):
    def test_it_answers_ping(self):
        result = self.result("ping", "9p", self.serve("9p").address, "--timeout", harness.PATIENCE)
        self.assertEqual((result["dialect"], result["msize"]), ("9P2000", (256 << 10) + 23))

    def test_a_read_returns_what_was_written(self):
        def io(kind, fid, count, data=b""):
            return message(kind, 1, struct.pack("<IQI", fid, 0, count) + data)

        with socket.create_connection(("127.0.0.1", self.serve("9p").port), harness.PATIENCE) as connection:
            peer = iwarp.Endpoint(connection)
            peer.connect()
            for request, reply in [
                (version(TVERSION, 8192, b"9P2000.L"), version(RVERSION, 8192, b"9P2000")),
                (io(TWRITE, 15, 5, b"hello"), message(RWRITE, 1, struct.pack("<I", 5))),
                (io(TREAD, 15, 0xFFFFFFFF), message(RREAD, 1, struct.pack("<I", 5) + b"hello")),
                (io(TREAD, 0, 5), message(RREAD, 1, struct.pack("<I", 0))),
                (io(TREAD, 16, 5), message(RERROR, 1, text(b"unknown fid"))),
                (io(TWRITE, 0, 0xFFFFFFFF, b"x"), message(RERROR, 1, text(b"message cut short"))),
                (message(TATTACH, 1, b""), message(RERROR, 1, text(b"only read and write are served"))),
            ]:
                peer.send(request)
                self.assertEqual(peer.receive(), reply)


if __name__ == "__main__":
    harness.main()
