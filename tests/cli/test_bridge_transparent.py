# SPDX-License-Identifier: MIT OR GPL-2.0-only
"""A seed makes a script for a client and a server. It is played over plain TCP and through two bridges, and both must
see the same. BRIDGE_SEEDS=FIRST-LAST picks other seeds."""
import collections
import concurrent.futures
import contextlib
import hashlib
import os
import random
import select
import socket
import struct
import tempfile
import time

import harness
import rfc_rpcrdma as rpc
from bridge_harness import NFS, REMOVE, BridgeTest, p9, record, reset, take_p9, take_record, version

FIRST_SEED, LAST_SEED = map(int, os.environ.get("BRIDGE_SEEDS", "1-25").split("-"))
THREADS = 2
CLIENT, SERVER = "client", "server"
CLOSED = "closed"
MAX_UNANSWERED = 12  # within every protocol's credits
TIMEOUT = 2  # seconds; for how long a bridge waits once a closed peer's host has everything

# As they go on the wire. The name is an XID or a tag.
Exchange = collections.namedtuple("Exchange", "name call reply")


def payload(rng, most):
    return rng.randbytes(min(most, rng.choice((0, 1, 100, 1000, 4001, 4097, 8100, 8200, 70001, 300000))))


class Rpc:
    name, take, can_resend = "rpc", staticmethod(take_record), True
    greeting = None

    def exchange(self, rng, xid, most=1 << 20):
        return Exchange(xid, record(rpc.call(xid, 1) + rpc.opaque(payload(rng, 1 << 20))),
                        record(rpc.accepted(xid) + rpc.opaque(payload(rng, most))))

    def large_reply(self, xid):
        return Exchange(xid, record(rpc.call(xid, 1)), record(rpc.accepted(xid) + bytes(100000)))

    def callback(self, rng, xid):
        return Exchange(xid, record(rpc.call(xid, 1, 1 << 30) + rpc.opaque(payload(rng, 4000))),
                        record(rpc.accepted(xid) + rpc.opaque(payload(rng, 4000))))

    def change(self, rng, xid):
        """A call that must not run twice."""
        return self.exchange(rng, xid, 70001)

    def retransmission(self, rng, exchange):
        """The same call, or one with another credential, as RPCSEC_GSS would make."""
        call = exchange.call[4:]
        if rng.random() < 0.5:
            call = call[:24] + rpc.words(1) + rpc.opaque(rng.randbytes(4)) + call[32 + call[31]:]
        return exchange._replace(call=record(call))


class Nfs(Rpc):
    name = "nfs"

    def exchange(self, rng, xid):
        data, handle = payload(rng, 1 << 20), rpc.opaque(b"handle")
        call, results = rng.choice((
            (rpc.call(xid, 6, NFS, 3) + handle + rpc.words(0, 0, len(data)),
             rpc.words(0, 0, len(data), 1) + rpc.opaque(data)),
            (rpc.call(xid, 1, NFS, 4) + rpc.words(0, 0, 2, 22) + handle + rpc.words(25, 0, 0, 0, 0, 0, 0, len(data)),
             rpc.words(0, 0, 2, 22, 0, 25, 0, 1) + rpc.opaque(data)),
            (None, None)))
        return Exchange(xid, record(call), record(rpc.accepted(xid) + results)) if call else self.change(rng, xid)

    def change(self, rng, xid):
        data, handle = payload(rng, 1 << 20), rpc.opaque(b"handle")
        call, results = rng.choice((
            (rpc.call(xid, 7, NFS, 3) + handle + rpc.words(0, 0, len(data), 2) + rpc.opaque(data),
             rpc.words(0, 0, 0, len(data), 2) + rng.randbytes(8)),
            (rpc.call(xid, REMOVE, NFS, 3) + handle + rpc.opaque(rng.randbytes(9)), rpc.words(rng.randrange(3), 0, 0))))
        return Exchange(xid, record(call), record(rpc.accepted(xid) + results))


class NineP:
    name, take, can_resend = "9p", staticmethod(take_p9), False
    greeting = Exchange(0xffff, version(100, 128 << 10), version(101, 128 << 10))

    def large_reply(self, tag):
        return Exchange(tag, p9(116, tag), p9(117, tag, bytes(100000)))

    def exchange(self, rng, tag):
        return Exchange(tag, p9(118, tag, payload(rng, 100000)), p9(119, tag, payload(rng, 100000)))


class Script:
    """The steps of a few connections, one after another. A step is (side, verb, argument).
    They never race: whatever is read was sent before, and plain TCP would not have lost it."""

    def __init__(self, protocol, seed):
        self.protocol, self.rng, self.steps = protocol, random.Random(seed), []
        self.seed, self.names = seed, seed * 1000
        self.earlier = []  # the calls of connections that the client ended, which a later run of it may make again
        for _ in range(3):
            self.connection()

    def add(self, side, verb, argument=None):
        self.steps.append((side, verb, argument))

    def cross(self, sender, messages, then=None):
        """The sender does `then` before the other side has read anything."""
        receiver = SERVER if sender == CLIENT else CLIENT
        self.add(sender, "send", b"".join(messages))
        if then:
            self.add(sender, then)
        if self.rng.random() < 0.15:
            self.add(receiver, "stall")
        self.add(receiver, "read", len(messages))

    def new_name(self):
        self.names += 1
        return self.names if self.protocol.can_resend else self.names % 1000

    def call(self, then=None):
        batch = []
        for _ in range(min(self.rng.randint(1, 5), MAX_UNANSWERED - len(self.unanswered) - self.dropped)):
            is_repeat = self.earlier and self.rng.random() < 0.3
            batch.append(self.earlier.pop() if is_repeat else self.protocol.exchange(self.rng, self.new_name()))
        self.unanswered += batch
        self.made += batch
        self.cross(CLIENT, [each.call for each in batch], then)

    def answer(self, then=None):
        self.rng.shuffle(self.unanswered)
        batch = [self.unanswered.pop() for _ in range(self.rng.randint(0, len(self.unanswered)))]
        self.cross(SERVER, [each.reply for each in batch], then)

    def resend(self):
        """The server answers both copies, or has dropped the first."""
        if self.unanswered and len(self.unanswered) + self.dropped < MAX_UNANSWERED:
            again = self.protocol.retransmission(self.rng, self.rng.choice(self.unanswered))
            self.cross(CLIENT, [again.call])
            if self.rng.random() < 0.5:
                self.unanswered.append(again)
            else:
                self.dropped += 1

    def call_back(self):
        exchange = self.protocol.callback(self.rng, self.rng.choice((self.names, self.new_name())))
        self.cross(SERVER, [exchange.call])
        self.cross(CLIENT, [exchange.reply])

    def flush(self):
        if self.unanswered:
            old, tag = self.unanswered.pop(), self.new_name()
            self.cross(CLIENT, [p9(108, tag, struct.pack("<H", old.name))])
            self.cross(SERVER, [old.reply] * self.rng.randrange(2) + [p9(109, tag)])

    def abandon(self):
        """More requests block than RDMA has places for, and the client flushes them, or begins a new session.
        The server need not see those that are flushed, so only the client's view counts."""
        tags = list(range(2000, 2000 + self.rng.randint(32, 50)))
        self.add(CLIENT, "send", b"".join(p9(118, tag, payload(self.rng, 100000)) for tag in tags))
        self.rng.shuffle(tags)
        greeting = self.protocol.greeting
        self.add(SERVER, "answer_only_flushes", greeting)
        if self.rng.random() < 0.5:
            for tag in tags:
                self.add(CLIENT, "send", p9(108, tag + 1000, struct.pack("<H", tag)))
            self.add(CLIENT, "read_unordered", len(tags))
        self.add(CLIENT, "send", greeting.call)
        self.add(CLIENT, "read", 1)
        self.unanswered = []

    def connection(self):
        self.unanswered, self.made, self.dropped = [], [], 0
        self.add(CLIENT, "connect")
        if greeting := self.protocol.greeting:
            early = [self.protocol.exchange(self.rng, self.new_name()) for _ in range(self.rng.randrange(3))]
            self.unanswered += early
            self.add(CLIENT, "send", b"".join(each.call for each in [greeting] + early))
            self.add(SERVER, "read", 1)
            self.cross(SERVER, [greeting.reply])
            self.add(SERVER, "read", len(early))
        others = (self.resend, self.call_back) if self.protocol.can_resend else (self.flush, self.abandon)
        for _ in range(self.rng.randrange(8)):
            self.rng.choice((self.call, self.call, self.answer, *others))()

        side, how = self.rng.choice((CLIENT, SERVER)), self.rng.choice(("close", "half_close", "reset"))
        last_words = self.call if side == CLIENT else self.answer
        if how == "reset":  # which may lose what was sent before it
            last_words()
            self.add(side, how)
        else:
            last_words(how)
        self.add(SERVER if side == CLIENT else CLIENT, "read_to_end")
        if how == "half_close":
            if side == CLIENT:
                self.answer("close")
            else:
                self.add(CLIENT, "close")
            self.add(side, "read_to_end")
        if side == CLIENT and how == "close":
            self.earlier += self.made


class SlowReader(Script):
    """The server answers and half-closes. The client stalls past the bridge's timeout, and calls between reads."""

    def __init__(self, protocol):
        self.protocol, self.rng, self.steps, self.seed = protocol, random.Random(0), [], "slow reader"
        self.add(CLIENT, "connect")
        if greeting := protocol.greeting:
            self.cross(CLIENT, [greeting.call])
            self.cross(SERVER, [greeting.reply])
        exchanges = [protocol.large_reply(name) for name in range(40)]
        self.cross(CLIENT, [each.call for each in exchanges[:20]])
        self.add(SERVER, "send", b"".join(each.reply for each in exchanges[:20]))
        self.add(SERVER, "half_close")
        self.add(CLIENT, "stall", 4 * TIMEOUT)
        for each in exchanges[20:]:
            self.add(CLIENT, "send", each.call)
            self.add(CLIENT, "stall")
            self.add(CLIENT, "read", 1)
        self.add(CLIENT, "read_to_end")


class Party:
    """One end of a connection. It writes on a thread, so that a peer that is not yet reading holds up no step."""

    def __init__(self, connection, take):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket, self.take, self.writer = connection, take, concurrent.futures.ThreadPoolExecutor(1)

    def send(self, data):
        self.writer.submit(self.socket.sendall, data)

    def close(self, _=None):
        self.writer.submit(self.socket.close)

    def half_close(self, _):
        self.writer.submit(self.socket.shutdown, socket.SHUT_WR)

    def reset(self, _):
        self.writer.submit(reset, self.socket)

    def stall(self, seconds):
        time.sleep(seconds or 0.02)

    def read_one(self):
        try:
            message = self.take(self.socket)
            return f"{message[:8].hex()} {len(message)} {hashlib.sha1(message).hexdigest()[:12]}"
        except (EOFError, ConnectionError):
            return CLOSED

    def read(self, count):
        return [self.read_one() for _ in range(count)]

    def read_unordered(self, count):
        return sorted(self.read(count))

    def answer_only_flushes(self, greeting):
        """In the background, up to the next Tversion."""
        def serve():
            while (request := self.take(self.socket)) != greeting.call:
                if request[4] == 108:
                    self.socket.sendall(p9(109, int.from_bytes(request[5:7], "little")))
            self.socket.sendall(greeting.reply)
        self.writer.submit(serve)

    def read_to_end(self, _):
        return list(iter(self.read_one, CLOSED))


class Transparency(BridgeTest):
    def bridge(self, *words):
        log = tempfile.TemporaryFile("a+")  # a pipe that nobody reads would fill
        self.addCleanup(log.close)
        process = self.start("bridge", words[0], "--from", words[1], "--to", words[2], *harness.IWARP, *words[3:],
                             stderr=log)
        server = harness.Server(process)
        server.log = log
        self.addCleanup(lambda: process.returncode is None and self.assertEqual(
            (process.terminate(), process.wait(harness.PATIENCE)), (None, 0), self.log_of(server)))
        return server

    def log_of(self, bridge):
        bridge.log.seek(0)
        return bridge.log.read()

    def play(self, script, pair):
        """Returns what each side saw."""
        seen, parties = [], {}
        with contextlib.ExitStack() as stack:
            for number, (side, verb, argument) in enumerate(script.steps):
                if verb == "connect":
                    for each, connection in zip((CLIENT, SERVER), pair()):
                        parties[each] = Party(connection, script.protocol.take)
                        stack.callback(parties[each].writer.shutdown)
                        stack.callback(parties[each].close)
                    continue
                try:
                    found = getattr(parties[side], verb)(argument)
                except socket.timeout:
                    self.fail(f"the {side} waited in vain at step {number}, {verb}, having seen {seen}")
                if found is not None:
                    seen.append((number, side, found))
        return seen

    def compare(self, protocol, scripts=None, words=("--threads", THREADS)):
        self.both_bridges(protocol.name, *words)
        target, accept = self.tcp_server()
        address = ("127.0.0.1", int(target.rpartition(":")[2]))
        for script in scripts or (Script(protocol, seed) for seed in range(FIRST_SEED, LAST_SEED + 1)):
            plain = self.play(script, lambda: (socket.create_connection(address, harness.PATIENCE), accept()))
            self.assertNotIn(CLOSED, [each for _, _, found in plain for each in found])
            try:
                self.assertEqual(self.play(script, self.pair), plain)
            except AssertionError as failure:
                self.fail(f"seed {script.seed}: {failure}\n"
                          f"front:\n{self.log_of(self.front)}back:\n{self.log_of(self.back)}")

    def test_rpc(self):
        self.compare(Rpc())

    def test_nfs(self):
        self.compare(Nfs())

    def test_9p(self):
        self.compare(NineP())

    def test_rpc_with_a_slow_reader(self):
        self.compare(Rpc(), [SlowReader(Rpc())], ("--timeout", TIMEOUT))

    def test_9p_with_a_slow_reader(self):
        self.compare(NineP(), [SlowReader(NineP())], ("--timeout", TIMEOUT))

    def cut_links(self, protocol):
        """The link is cut with calls at each stage: answered, answered but lost on the link, running, and unsent.
        The client resends all that it has no reply to. Each call must run once and be answered, as if uncut."""
        self.both_bridges(protocol.name, "--threads", THREADS, has_link=True)
        for seed in range(FIRST_SEED, LAST_SEED + 1):
            rng, xids = random.Random(seed), iter(range(seed * 100, seed * 100 + 100))
            answered, lost, running, unsent = (
                [protocol.change(rng, next(xids)) for _ in range(rng.randrange(4))] for _ in range(4))

            def expect(connection, messages):
                self.assertTrue(sorted(record(take_record(connection)) for _ in messages) == sorted(messages), seed)

            def send(connection, messages):
                connection.sendall(b"".join(messages))

            client, server = self.pair()
            self.crosses(client, server, rpc.call(seed * 100 + 99, rpc.NULL))
            self.crosses(server, client, rpc.accepted(seed * 100 + 99))
            for each in answered + lost + running:
                send(client, [each.call])
                expect(server, [each.call])
            for each in answered:
                send(server, [each.reply])
                expect(client, [each.reply])
            has_half_closed = bool(running) and rng.random() < 0.3
            if has_half_closed:
                client.shutdown(socket.SHUT_WR)
                self.is_dropped(server)
            self.link.loses_replies = True
            send(server, [each.reply for each in lost])
            self.assertTrue(not lost or self.link.lost.wait(harness.PATIENCE))
            self.link.cut(rng.choice((reset, socket.socket.close)))
            self.is_dropped(client)
            client.close()

            ends_first = rng.random() < 0.5
            if ends_first:
                send(server, [each.reply for each in running])
                self.is_dropped(server)
            client, second_server = self.pair()
            send(client, [each.call for each in lost + running])
            for each in unsent:
                send(client, [each.call])
                expect(second_server, [each.call])
                send(second_server, [each.reply])
            if not ends_first:
                send(server, [each.reply for each in running])
                self.is_dropped(server)
            expect(client, [each.reply for each in lost + running + unsent])
            client.close()
            self.is_dropped(second_server)
            server.close()
            second_server.close()
        self.assertIn("rdma://" + self.link.address, self.log_of(self.front))

    def test_rpc_calls_run_once_across_a_cut_link(self):
        self.cut_links(Rpc())

    def test_nfs_calls_run_once_across_a_cut_link(self):
        self.cut_links(Nfs())

    def test_calls_whose_replies_are_unread_run_once(self):
        """They are more than the credits, and a later call carries the receipt."""
        exchanges = [Rpc().large_reply(xid) for xid in range(100)]
        for loses_the_bridge in (False, True):
            self.both_bridges("rpc", "--threads", THREADS, has_link=True)
            client, server = self.pair()
            for each in exchanges:
                client.sendall(each.call)
                self.assertEqual(record(take_record(server)), each.call)
                server.sendall(each.reply)
            self.crosses(client, server, rpc.call(100, rpc.NULL))
            server.sendall(record(rpc.accepted(100)))
            if loses_the_bridge:
                self.front.process.kill()
                self.front.process.wait()
                self.front = self.bridge("rpc", "tcp://127.0.0.1:0", "rdma://" + self.link.address)
            else:
                self.link.cut()
            self.is_dropped(server)
            client.sendall(record(rpc.call(101, rpc.NULL)))
            answered = len(Party(client, take_record).read_to_end(None))
            self.assertTrue(answered < 30 if loses_the_bridge else answered > 30, answered)

            client, server = self.pair()
            for each in exchanges[answered:]:
                client.sendall(each.call)
                self.assertEqual(select.select([client, server], [], [], harness.PATIENCE)[0], [client])
                self.assertTrue(record(take_record(client)) == each.reply)
            self.crosses(client, server, rpc.call(102, rpc.NULL))

    def test_9p_ends_with_a_cut_link(self):
        self.both_bridges("9p", has_link=True)
        for close in (reset, socket.socket.close):
            client, server = self.pair()
            client.sendall(NineP.greeting.call)
            self.assertEqual(take_p9(server), NineP.greeting.call)
            self.link.cut(close)
            self.is_dropped(client)
            self.is_dropped(server)
        self.assertEqual(self.log_of(self.front).count("rdma://" + self.link.address), 2)


if __name__ == "__main__":
    harness.main()
