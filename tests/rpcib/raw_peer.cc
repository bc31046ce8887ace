// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tests/rpcib/raw_peer.h"

namespace rp::test {
namespace {

void append_chunk(Data& to, const Chunk& chunk)
{
    append(to, xdr(1, chunk.size()));
    for (const Segment& segment : chunk)
        append(to, segment);
}

Frame decode(const Data& message)
{
    size_t at = 0;
    const auto word = [&] { return word_at(message, std::exchange(at, at + 4)); };
    const auto segment = [&] {
        Segment next{word(), word(), uint64_t{word()} << 32};
        next.addr |= word();
        return next;
    };
    const auto chunk = [&] {
        Chunk segments(word());
        for (Segment& each : segments)
            each = segment();
        return segments;
    };
    Frame frame{word(), word(), word(), word()};
    if (frame.type != rdma_error) {
        while (word() == 1)
            frame.reads.push_back({word(), segment()});
        while (word() == 1)
            frame.writes.push_back(chunk());
        if (word() == 1)
            frame.reply_chunk = chunk();
    }
    frame.body = slice(message, at, message.size() - at);
    frame.wire_bytes = message.size();
    return frame;
}

} // namespace

Data Frame::encode() const
{
    Data message = xdr(xid, version, credits, type);
    if (type != rdma_error) {
        for (const ReadEntry& entry : reads)
            append(message, xdr(1, entry.position, entry.segment));
        append(message, 0);
        for (const Chunk& chunk : writes)
            append_chunk(message, chunk);
        append(message, 0);
        if (reply_chunk)
            append_chunk(message, *reply_chunk);
        else
            append(message, 0);
    }
    append(message, body);
    return message;
}

RawPeer::~RawPeer()
{
    rp_cm_destroy(listener_);
    drop();
    for (const Work& work : works_)
        rp_mem_unmap(work.wr.segments[0].mem);
}

void RawPeer::drop()
{
    if (id_ == nullptr)
        return;
    const rp_cm_id* const dropped = id_;
    rp_cm_disconnect(id_);
    loop_.run_until([&] { return id_ != dropped; });
    inbox_.clear();
}

rp_status RawPeer::connect(const rp_addr& server)
{
    const auto handler = [](void* self, const rp_cm_event* event) { static_cast<RawPeer*>(self)->on_event(*event); };
    end_.reset();
    CHECK_OK(rp_cm_create(loop_, handler, this, &id_));
    if (local)
        CHECK_OK(rp_cm_bind(id_, &*local));
    CHECK_OK(rp_cm_resolve_addr(id_, &server, 0));
    loop_.run_until([&] { return is_up_ || end_; });
    return is_up_ ? RP_OK : end_.value_or(RP_OK);
}

rp_addr RawPeer::listen()
{
    const auto handler = [](void* self, const rp_cm_event* event) { static_cast<RawPeer*>(self)->on_event(*event); };
    const rp_addr loopback = address("127.0.0.1");
    rp_cm_info info{.size = sizeof info};
    CHECK_OK(rp_cm_create(loop_, handler, this, &listener_));
    CHECK_OK(rp_cm_bind(listener_, &loopback));
    CHECK_OK(rp_cm_listen(listener_, 0));
    CHECK_OK(rp_cm_query(listener_, &info));
    return info.local;
}

void RawPeer::await_connection()
{
    loop_.run_until([&] { return is_up_; });
}

rp_status RawPeer::await_end()
{
    loop_.run_until([&] { return end_.has_value(); });
    return std::exchange(end_, std::nullopt).value_or(RP_OK);
}

void RawPeer::on_event(const rp_cm_event& event)
{
    if (event.private_data_bytes != 0)
        peer_private_data = data_at(event.private_data, event.private_data_bytes);
    if (event.is_final) {
        rp_cm_destroy(std::exchange(id_, nullptr));
        is_up_ = false;
        end_ = event.status;
    } else if (event.type == RP_CM_ADDR_RESOLVED) {
        CHECK_OK(rp_cm_resolve_route(id_, 0));
    } else if (event.type == RP_CM_ROUTE_RESOLVED) {
        open(false);
    } else if (event.type == RP_CM_CONNECT_REQUEST && id_ != nullptr) {
        rp_cm_destroy(event.id);
    } else if (event.type == RP_CM_CONNECT_REQUEST) {
        id_ = event.id;
        peer_read_depth = event.initiator_depth;
        open(true);
    } else {
        is_up_ = true;
        ++connections;
        if (drops_at_once)
            rp_cm_disconnect(id_);
    }
}

void RawPeer::open(bool is_passive)
{
    for (uint32_t left = receives; left != 0; --left)
        post(RP_OP_RECEIVE, zeros(receive_bytes));
    const rp_cm_params params{.size = sizeof params,
                              .private_data = private_data_.data(),
                              .private_data_bytes = static_cast<uint32_t>(private_data_.size()),
                              .responder_resources = is_passive ? 0 : read_depth,
                              .initiator_depth = is_passive ? read_depth : 0};
    // To the connection manager 0 is the default, so a peer that serves no Reads needs a device that cannot.
    const uint32_t most = device().max_responder_resources;
    device().max_responder_resources = std::min(most, read_depth);
    const rp_status status = is_passive ? rp_cm_accept(id_, &params) : rp_cm_connect(id_, &params);
    device().max_responder_resources = most;
    CHECK_OK(status);
}

RawPeer::Work& RawPeer::post(rp_op op, Data bytes, uint32_t flags, const Segment& remote)
{
    Work& work = works_.emplace_back(Work{this, std::move(bytes)});
    const auto done = [](rp_wr* wr) {
        auto& finished = *static_cast<Work*>(wr->context);
        finished.peer->on_done(finished);
    };
    work.wr = {.done = done,
               .context = &work,
               .op = static_cast<uint16_t>(op),
               .segment_count = !work.bytes.empty(),
               .flags = flags,
               .remote_addr = remote.addr,
               .remote_key = remote.key};
    if (!work.bytes.empty()) {
        rp_segment& own = work.wr.segments[0];
        own = {nullptr, work.bytes.data(), static_cast<uint32_t>(work.bytes.size())};
        CHECK_OK(rp_mem_map(rp_cm_device(id_), own.addr, own.bytes, RP_MEM_SOURCE | RP_MEM_SINK, &own.mem));
    }
    CHECK_OK(rp_post(id_, &work.wr));
    return work;
}

void RawPeer::on_done(Work& work)
{
    work.is_done = true;
    if (work.wr.op != RP_OP_RECEIVE || work.wr.status != RP_OK)
        return;
    Frame& frame = inbox_.emplace_back(decode(slice(work.bytes, 0, work.wr.bytes)));
    if ((work.wr.flags & RP_WR_INVALIDATE) != 0)
        frame.invalidated = work.wr.remote_key;
    const rp_status status = rp_post(id_, &work.wr);
    CHECK(status == RP_OK || status == RP_E_CLOSED);
}

Segment RawPeer::expose(Data contents, rp_wr_flag access)
{
    const Work& work = post(RP_OP_EXPOSE, std::move(contents), access);
    loop_.run_until([&] { return work.is_done; });
    CHECK_OK(work.wr.status);
    return {work.wr.remote_key, work.wr.segments[0].bytes, work.wr.remote_addr};
}

Data RawPeer::contents(const Segment& segment) const
{
    for (auto work = works_.rbegin(); work != works_.rend(); ++work) {
        if (work->wr.op == RP_OP_EXPOSE && work->wr.remote_key == segment.key)
            return slice(work->bytes, segment.addr - work->wr.remote_addr, segment.bytes);
    }
    FAIL("that key was never ours");
    return {};
}

void RawPeer::send(Data message, std::optional<uint32_t> invalidate)
{
    post(RP_OP_SEND, std::move(message), invalidate ? RP_WR_INVALIDATE : 0, {.key = invalidate.value_or(0)});
}

Frame RawPeer::receive()
{
    loop_.run_until([&] { return !inbox_.empty(); });
    Frame frame = std::move(inbox_.front());
    inbox_.pop_front();
    return frame;
}

// Empty if the Read fails.
Data RawPeer::read(const Segment& segment)
{
    const Work& work = post(RP_OP_READ, zeros(segment.bytes), 0, segment);
    loop_.run_until([&] { return work.is_done; });
    return work.wr.status == RP_OK ? work.bytes : Data{};
}

void RawPeer::write(const Segment& segment, Data bytes)
{
    post(RP_OP_WRITE, std::move(bytes), 0, segment);
}

} // namespace rp::test
