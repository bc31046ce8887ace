// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "rdsv3/rdma.h"

#include "core/util/assert.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "rdsv3/link.h"
#include "rdsv3/node.h"

template <>
inline constexpr size_t rp::zeroed_bytes<rp_rds_region_options> = offsetof(rp_rds_region_options, pages);
template <>
inline constexpr size_t rp::zeroed_bytes<rp_rds_transfer> = offsetof(rp_rds_transfer, pages);

namespace rp::rds {

namespace {

// For a transfer or a region.
template <class Options>
rp_status load_rdma_options(rp_loop* loop, const Options* given, Options& options, rp_pages& pages)
{
    if (const rp_status status = load_sized(given, options); status != RP_OK)
        return fail(loop, status, "the `size` of a region's options or a transfer must be set to its sizeof");
    const bool is_list = options.pages != nullptr;
    const uint64_t bytes = is_list ? options.pages->bytes : options.bytes;
    if (is_list && (options.addr != nullptr || options.bytes != 0))
        return fail(loop, RP_E_INVALID, "a region or a transfer takes `pages`, or `addr` and `bytes`, but not both");
    if ((!is_list && options.addr == nullptr) || bytes == 0 || options.done == nullptr)
        return fail(loop, RP_E_INVALID, "a region or a transfer needs `addr`, `bytes` and `done`");
    if (bytes > RP_RDS_MAX_RDMA_BYTES)
        return fail(loop, RP_E_TOO_BIG, "a region or a transfer holds at most 16 MiB");
    if (!is_list)
        return rp_pages_from_range(&pages, options.addr, bytes);
    pages = *options.pages;
    return RP_OK;
}

// 0 unless a transfer's flags name one operation.
uint16_t op_for(uint32_t flags)
{
    switch (flags & ~uint32_t{RP_RDS_FENCE | RP_RDS_SILENT}) {
    case RP_RDS_READ:
        return RP_OP_READ;
    case RP_RDS_WRITE:
        return RP_OP_WRITE;
    case RP_RDS_FETCH_ADD:
        return RP_OP_FETCH_ADD;
    case RP_RDS_COMPARE_SWAP:
        return RP_OP_COMPARE_SWAP;
    default:
        return 0;
    }
}

rp_status map_whole(Link& link, const rp_pages& pages, uint32_t access, rp_segment& segment)
{
    rp_mem* mem = nullptr;
    RP_TRY(rp_mem_map_pages(rp_cm_device(link.id()), &pages, access, &mem));
    segment = rp_mem_segment(mem, 0, static_cast<uint32_t>(pages.bytes));
    return RP_OK;
}

} // namespace

rp_status Transfer::make(Node& owner, const rp_rds_transfer* given, bool may_be_silent, Transfer*& transfer)
{
    rp_rds_transfer options;
    rp_pages pages;
    RP_TRY(load_rdma_options(owner.loop(), given, options, pages));
    const uint16_t op = op_for(options.flags);
    if (op == 0)
        return fail(
            owner.loop(), RP_E_INVALID,
            "a transfer takes RP_RDS_READ or RP_RDS_WRITE, or one atomic, and perhaps RP_RDS_FENCE and RP_RDS_SILENT");
    if ((op == RP_OP_FETCH_ADD || op == RP_OP_COMPARE_SWAP) &&
        (pages.bytes != sizeof(uint64_t) || (offset_of(options.cookie) + options.offset) % sizeof(uint64_t) != 0))
        return fail(owner.loop(), RP_E_INVALID,
                    "an atomic takes 8 bytes, and a word of the peer's that is aligned to 8");
    if ((options.flags & RP_RDS_SILENT) != 0 && !may_be_silent)
        return fail(owner.loop(), RP_E_INVALID, "the datagram of a silent transfer must be empty, and offer nothing");
    if (key_of(options.cookie) == 0)
        return fail(owner.loop(), RP_E_INVALID, "a transfer needs the cookie of a datagram that offered a region");
    transfer = owner.pool().make<Transfer>(0, owner, options, pages);
    return transfer != nullptr ? RP_OK : RP_E_NO_MEMORY;
}

Transfer::Transfer(Node& owner, const rp_rds_transfer& options, const rp_pages& pages)
    : Notifier{.done = options.done, .context = options.context}, node_{owner}, pages_{pages},
      wr_{.done = wr_method<&Transfer::on_done>,
          .context = this,
          .op = op_for(options.flags),
          .segment_count = 1,
          .remote_addr = offset_of(options.cookie) + options.offset,
          .remote_key = key_of(options.cookie)},
      operands_{.value = options.operand, .compare = options.compare}, flags_{options.flags}
{
    dispose = [](Notifier& notifier) {
        auto& transfer = static_cast<Transfer&>(notifier);
        transfer.node_.pool().recycle(transfer);
    };
}

rp_status Transfer::start(Link& link)
{
    const uint32_t access = wr_.op == RP_OP_WRITE ? RP_MEM_SOURCE : RP_MEM_SINK;
    RP_TRY(is_atomic() ? place_operands(link) : map_whole(link, pages_, access, wr_.segments[0]));
    const rp_status posted = rp_post(link.id(), &wr_);
    state_ = posted == RP_OK ? State::posted : State::unposted;
    return posted != RP_E_CLOSED ? posted : RP_E_CONNECTION_LOST;
}

rp_status Transfer::place_operands(Link& link)
{
    RP_TRY(rp_buffer_get(rp_cm_device(link.id()), sizeof operands_, &buffer_));
    copy_bytes(buffer_->addr, &operands_, sizeof operands_);
    wr_.segments[0] = {buffer_->mem, buffer_->addr, sizeof operands_};
    return RP_OK;
}

void Transfer::settle(rp_status outcome)
{
    status = outcome;
    if (std::exchange(state_, State::settled) != State::posted)
        finish();
}

void Transfer::on_done(rp_wr&)
{
    if (std::exchange(state_, State::completed) == State::settled)
        finish();
}

void Transfer::finish()
{
    // An iWARP Write completes before the peer has judged it, so its refusal may show only in the datagram's fate.
    // A Read that succeeded, or a request that was flushed, is not what the peer refused.
    const bool may_be_refused = wr_.op == RP_OP_WRITE && wr_.status == RP_OK;
    if (wr_.status == RP_E_REMOTE_ACCESS)
        status = RP_E_REMOTE_ACCESS;
    else if ((status == RP_E_REMOTE_ACCESS && !may_be_refused) || (status == RP_OK && wr_.status != RP_OK))
        status = RP_E_CONNECTION_LOST;
    if (is_atomic() && status == RP_OK)
        status = rp_pages_write(&pages_, 0, &static_cast<rp_operands*>(buffer_->addr)->fetched, sizeof(uint64_t));
    is_atomic() ? rp_buffer_put(buffer_) : rp_mem_unmap(wr_.segments[0].mem);
    node_.notify(*this);
}

rp_status Region::make(Socket& socket, const rp_rds_region_options* given, rp_rds_region*& region)
{
    rp_rds_region_options options;
    rp_pages pages;
    RP_TRY(load_rdma_options(socket.loop(), given, options, pages));
    const uint32_t access = options.flags & ~uint32_t{RP_RDS_ATOMIC | RP_RDS_USE_ONCE};
    if (access == 0 || (access & ~uint32_t{RP_RDS_READ | RP_RDS_WRITE}) != 0)
        return fail(socket.loop(), RP_E_INVALID,
                    "a region takes RP_RDS_READ, RP_RDS_WRITE or both, and perhaps RP_RDS_ATOMIC and RP_RDS_USE_ONCE");
    region = socket.node().pool().make<Region>(0, socket, options, pages);
    return region != nullptr ? RP_OK : RP_E_NO_MEMORY;
}

Region::Region(Socket& socket, const rp_rds_region_options& options, const rp_pages& pages)
    : Notifier{.done = options.done, .context = options.context}, node_{socket.node()}, socket_{socket}, pages_{pages},
      flags_{options.flags}
{
    dispose = [](Notifier& notifier) { static_cast<Region&>(notifier).drop(); };
    socket.regions().push_back(*this);
}

rp_loop* Region::loop() const
{
    return node_.loop();
}

rp_status Region::check_offer(const Socket& socket, const Peer& peer) const
{
    if (state_ == State::released)
        return RP_E_CLOSED;
    const bool is_taken = (references_ > 1 || link_ != nullptr) && peer_ != &peer;
    if (&socket_ != &socket || is_taken)
        return fail(loop(), RP_E_INVALID, "a region is offered by the socket that made it, and to one peer");
    return RP_OK;
}

void Region::hold(const Peer& peer)
{
    peer_ = &peer;
    ++references_;
}

void Region::drop()
{
    if (--references_ == 0)
        node_.pool().recycle(*this);
}

rp_status Region::prepare(Link& link)
{
    if (const rp_status exposed = state_ == State::unexposed ? expose(link) : RP_OK; exposed != RP_OK)
        release(exposed != RP_E_CLOSED ? exposed : RP_E_CONNECTION_LOST);
    if (state_ == State::released)
        return status != RP_OK ? status : RP_E_CANCELED;
    if (state_ == State::exposing)
        return RP_E_AGAIN;
    rp_mem_sync(memory_.mem, memory_.addr, memory_.bytes, RP_SYNC_FOR_DEVICE);
    return RP_OK;
}

rp_status Region::expose(Link& link)
{
    const bool is_readable = (flags_ & RP_RDS_READ) != 0;
    const bool is_writable = (flags_ & RP_RDS_WRITE) != 0;
    const bool is_atomic = (flags_ & RP_RDS_ATOMIC) != 0;
    const uint32_t access = flag_if(is_readable || is_atomic, RP_MEM_SOURCE) |
                            flag_if(is_writable || is_atomic, RP_MEM_SINK) | RP_MEM_EXPOSE_ONLY;
    RP_TRY(map_whole(link, pages_, access, memory_));
    wr_ = {.done = wr_method<&Region::on_exposed>,
           .context = this,
           .op = RP_OP_EXPOSE,
           .segment_count = 1,
           .flags = RP_WR_ZERO_BASED | flag_if(is_readable, RP_WR_REMOTE_READ) |
                    flag_if(is_writable, RP_WR_REMOTE_WRITE) | flag_if(is_atomic, RP_WR_REMOTE_ATOMIC),
           .segments = {memory_}};
    rp_status posted = rp_post(link.id(), &wr_);
    // The device has no atomics, or none on this list. The region still serves Reads and Writes.
    if (posted == RP_E_UNSUPPORTED && is_atomic) {
        wr_.flags &= ~uint32_t{RP_WR_REMOTE_ATOMIC};
        posted = rp_post(link.id(), &wr_);
    }
    RP_TRY(posted);
    state_ = State::exposing;
    link_ = &link;
    link.regions().insert(*this);
    return RP_OK;
}

void Region::on_exposed(rp_wr& wr)
{
    link_->wake_peer();
    if (wr.status != RP_OK) {
        release(wr.status != RP_E_FLUSHED ? wr.status : RP_E_CONNECTION_LOST);
        return finish();
    }
    if (state_ == State::released)
        return revoke();
    state_ = State::exposed;
    erase(link_->regions(), *this);
    key_ = wr.remote_key;
    offset_ = static_cast<uint32_t>(wr.remote_addr);
    link_->regions().insert(*this);
}

void Region::on_used()
{
    if ((flags_ & (RP_RDS_WRITE | RP_RDS_ATOMIC)) != 0)
        rp_mem_sync(memory_.mem, memory_.addr, memory_.bytes, RP_SYNC_FOR_CPU);
    if ((flags_ & RP_RDS_USE_ONCE) != 0)
        release(RP_OK);
}

void Region::release(rp_status outcome)
{
    const State was = std::exchange(state_, State::released);
    if (was == State::released)
        return;
    status = outcome;
    erase(socket_.regions(), *this);
    if (was == State::unexposed)
        return finish();
    erase(link_->regions(), *this);
    if (was == State::exposed) // otherwise on_exposed goes on
        revoke();
}

void Region::revoke()
{
    const uint32_t key = wr_.remote_key;
    wr_ = {.done = wr_method<&Region::on_revoked>, .context = this, .op = RP_OP_REVOKE, .remote_key = key};
    if (rp_post(link_->id(), &wr_) != RP_OK) // the connection is over, and its exposures with it
        finish();
}

void Region::finish()
{
    link_ = nullptr;
    rp_mem_unmap(memory_.mem);
    node_.notify(*this);
}

} // namespace rp::rds
