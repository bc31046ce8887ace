// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One iWARP connection after its handshake, as the C functions of engine.h.
// Context: whatever thread the driver uses, one call at a time. Nothing here does I/O, waits or allocates.
// Invariants: user memory is touched only under a posted request or a live exposure, and never after close.
//   A request completes at most once; those left at close are the core's to fail.
// Bad input: fails the stream with a Terminate. Nothing that a peer sends can assert or size anything.
#include "soft/iwarp/receiver.h"

using namespace rp::iwarp;

// The ring of Read Responses follows it in the same block.
struct iwarp_stream {
    iwarp_stream(const iwarp_terms& terms, const iwarp_host& given_host)
        : host{given_host}, keys{host.secret},
          transmitter{host, terms, keys, {static_cast<Response*>(rp::tail_of(this)), terms.inbound_reads}},
          receiver{host, terms, keys, transmitter}
    {
        if (terms.mismatch != IWARP_MATCHED)
            receiver.fail(terms.mismatch == IWARP_NO_RTR ? Fault::no_matching_rtr : Fault::insufficient_ird);
    }

    void revoke(os_region& region)
    {
        const rp::Exposure& exposure = keys.revoke(region);
        if (receiver.is_writing(exposure))
            receiver.fail(Fault::tagged_key);
        else if (transmitter.is_reading(exposure))
            receiver.fail(Fault::read_key);
    }

    iwarp_host host;
    rp::KeyTable keys;
    Transmitter transmitter;
    Receiver receiver;
};

void iwarp_requests_add(iwarp_requests* queue, rp_wr* batch)
{
    (queue->head != nullptr ? os_wr_of(queue->tail)->next : queue->head) = batch;
    for (rp_wr* wr = batch; wr != nullptr; wr = os_wr_of(wr)->next)
        queue->tail = wr;
}

size_t iwarp_stream_bytes(const iwarp_terms* terms)
{
    return rp::round_up<size_t>(sizeof(iwarp_stream), 8) + terms->inbound_reads * sizeof(Response);
}

iwarp_stream* iwarp_stream_open(void* block, const iwarp_terms* terms, const iwarp_host* host)
{
    return new (block) iwarp_stream{*terms, *host};
}

iwarp_unsent iwarp_stream_close(iwarp_stream* stream, iwarp_io* io)
{
    iwarp_unsent unsent = stream->transmitter.finish(*io, stream->receiver.terminate());
    unsent.is_terminated = stream->receiver.flow() == IWARP_FAILED;
    stream->receiver.abandon_receive(RP_E_FLUSHED);
    stream->~iwarp_stream();
    return unsent;
}

iwarp_fault iwarp_stream_fault(const iwarp_stream* stream)
{
    return stream->receiver.fault();
}

RP_HOT_PATH iwarp_flow iwarp_stream_post(iwarp_stream* stream, rp_wr* batch)
{
    while (batch != nullptr) {
        rp_wr& wr = *std::exchange(batch, os_wr_of(batch)->next);
        if (wr.op == RP_OP_EXPOSE) {
            stream->keys.expose(*os_wr_of(&wr)->region);
        } else if (wr.op == RP_OP_REVOKE) {
            stream->revoke(*os_wr_of(&wr)->region);
        } else {
            stream->transmitter.queue(wr);
            continue;
        }
        stream->host.complete(&wr, RP_OK, stream->host.qp_number);
    }
    return stream->receiver.flow();
}

iwarp_flow iwarp_stream_revoke(iwarp_stream* stream, os_region* region)
{
    stream->revoke(*region);
    return stream->receiver.flow();
}

bool iwarp_stream_is_held(const iwarp_stream* stream)
{
    return stream->transmitter.is_held();
}

void iwarp_stream_set_mss(iwarp_stream* stream, uint32_t mss)
{
    stream->transmitter.set_mss(mss);
}

bool iwarp_stream_gather(const iwarp_stream* stream, iwarp_io* io)
{
    return stream->transmitter.gather(*io);
}

void iwarp_stream_defer(iwarp_stream* stream, iwarp_requests* waiting)
{
    stream->transmitter.defer(waiting);
}

bool iwarp_stream_sent(iwarp_stream* stream, const iwarp_io* io, size_t count)
{
    stream->transmitter.sent(*io, count);
    return stream->transmitter.is_idle();
}

bool iwarp_stream_scatter(const iwarp_stream* stream, iwarp_io* io)
{
    return stream->receiver.scatter(*io);
}

size_t iwarp_stream_placed(iwarp_stream* stream, const iwarp_io* io, size_t count)
{
    return stream->receiver.placed(*io, count);
}

iwarp_flow iwarp_stream_parse(iwarp_stream* stream, const uint8_t* bytes, size_t count, bool may_wait, size_t* taken)
{
    *taken = stream->receiver.parse({bytes, count}, may_wait);
    return stream->receiver.flow();
}

bool iwarp_stream_at_boundary(const iwarp_stream* stream)
{
    return stream->receiver.at_boundary();
}
