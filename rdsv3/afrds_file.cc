// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A file's life, its options, and its side on the loop.
#include "rdsv3/afrds_file.h"

#include "rdsv3/afrds_host.h"
#include "rdsv3/node.h"

namespace rp::rds {

namespace {

// Regions, transfers and unread notifications together.
constexpr uint32_t max_loans = 8192;

} // namespace

bool is_unicast(const rp_addr& addr)
{
    if (check_address(&addr) != RP_OK || is_wildcard(addr))
        return false;
    if (addr.family == RP_IPV6)
        return addr.ip[0] != 0xff;
    return addr.ip[0] >> 4 != 0xe && boost::endian::load_big_u32(addr.ip) != UINT32_MAX;
}

File::Deadline::Deadline(uint64_t timeout_ns)
    : may_wait{timeout_ns != 0}, at_ns{may_wait && timeout_ns != RP_FOREVER ? deadline_after(rp_clock_ns(), timeout_ns)
                                                                            : RP_FOREVER}
{
}

File::File(Host& host, void* context) : host_{host}, home_{host.loop()}, context_{context}
{
    rp_task_init(&task_, method<&File::sync>, this);
}

const rp_afrds_system& File::system() const
{
    return host_.system();
}

rp_afrds_settings File::settings() const
{
    rp_afrds_settings now{};
    system().query(context_, &now);
    return now;
}

rp_afrds_info File::describe()
{
    const Lock lock{monitor_};
    return info_;
}

bool File::is_bound()
{
    return describe().local.family != 0;
}

rp_status File::bind(const rp_addr& local)
{
    if (const Lock lock{monitor_}; !is_unicast(local) || local.port == probe_port || std::exchange(is_binding_, true))
        return RP_E_INVALID;
    loop_ = host_.loop_for(local);
    const rp_status status = call_on(loop_, [&] { return attach(local); });
    const Lock lock{monitor_};
    is_binding_ = status == RP_OK;
    return status;
}

rp_status File::attach(const rp_addr& local)
{
    Node* owner = nullptr;
    RP_TRY(host_.node_for(local, owner));
    const rp_rds_socket_options options{
        .size = sizeof options, .port = local.port, .handler = method<&File::on_event>, .context = this};
    rp_rds_socket* opened = nullptr;
    RP_TRY(owner->open_socket(&options, opened));
    socket_ = static_cast<Socket*>(opened);
    socket_->delegate();
    pool_ = &owner->pool();
    const Lock lock{monitor_};
    info_.local = local;
    info_.local.port = socket_->port();
    return RP_OK;
}

void File::close()
{
    host_.remove(*this);
    if (is_bound())
        call_on(loop_, [this] { return detach(); });
    else
        destroy(home_, this);
}

rp_status File::detach()
{
    pass_on();
    follow(nullptr, {});
    rp_task_cancel(loop_, &task_);
    Node& owner = socket_->node();
    ++loans_; // so that it outlasts those which end here
    while (Operation* notice = take_front(notices_)) {
        destroy(loop_, notice);
        --loans_;
    }
    while (Incoming* datagram = take_front(unread_))
        pool_->recycle(*datagram, datagram->bytes);
    socket_->cancel(nullptr, 0);
    std::exchange(socket_, nullptr)->close();
    for (auto next = offers_.begin(); next != offers_.end();)
        next++->release();
    owner.trim_if_unlinked();
    drop_loan();
    return RP_OK;
}

rp_status File::connect(const rp_addr& peer)
{
    if (!is_unicast(peer))
        return RP_E_INVALID;
    const Lock lock{monitor_};
    info_.peer = peer;
    return RP_OK;
}

rp_status File::set_option(int name, const void* value, size_t bytes)
{
    if (name == abi::recverr || name == abi::cong_monitor) {
        int32_t is_on = 0;
        RP_TRY(abi::load(value, bytes, is_on));
        const Lock lock{monitor_};
        (name == abi::recverr ? info_.reports_errors : info_.monitors_congestion) = is_on != 0;
        if (info_.monitors_congestion == 0)
            recovered_ports_ = 0;
        return RP_OK;
    }
    if (name == abi::free_mr) {
        abi::FreeArgs args;
        RP_TRY(bytes == sizeof args && is_bound() ? abi::load(value, bytes, args) : RP_E_INVALID);
        // Cookie 0 asks to flush the keys of freed regions, and none of ours lingers.
        return args.cookie != 0 ? free_region(args.cookie, Deadline{RP_FOREVER}) : RP_OK;
    }
    if (name != abi::get_mr && name != abi::get_mr_for_dest)
        return RP_E_UNSUPPORTED;
    // The destination is a sockaddr_storage, which neither system reads.
    const size_t skipped = name == abi::get_mr ? 0 : system().abi == RP_AFRDS_LINUX ? 128 : 256;
    abi::RegionArgs args;
    if (bytes != skipped + sizeof args)
        return RP_E_INVALID;
    copy_bytes(&args, static_cast<const uint8_t*>(value) + skipped, sizeof args);
    uint64_t cookie = 0;
    return is_bound() ? get_region(args, cookie) : RP_E_STATE;
}

rp_status File::set_type_of_service(uint8_t tos)
{
    const Lock lock{monitor_};
    if (has_sent_ || info_.type_of_service != 0)
        return RP_E_INVALID;
    info_.type_of_service = tos;
    return RP_OK;
}

// With the monitor held.
bool File::has_room()
{
    const bool has = sent_bytes_ + unsent_bytes_ < settings().send_bytes;
    wants_room_ |= !has;
    return has;
}

uint32_t File::poll()
{
    const Lock lock{monitor_};
    const bool has_news = !unread_.empty() || !notices_.empty() || recovered_ports_ != 0 || has_lost_cookie_;
    return hints_ | flag_if(has_news, RP_AFRDS_READABLE) | flag_if(has_room(), RP_AFRDS_WRITABLE);
}

void File::on_resized()
{
    const Lock lock{monitor_};
    monitor_.notify();
}

// On the loop, with the monitor held. Releases it.
void File::announce(uint32_t ready)
{
    if (ready != 0)
        monitor_.notify();
    monitor_.unlock();
    if (ready != 0)
        system().wake(context_, ready);
}

void File::on_event(const rp_rds_event* event)
{
    if ((event->flags & RP_RDS_UNCONGESTED) != 0)
        note_recovery(event->uncongested_ports);
    sync();
}

// A program hears of it before it gets any datagram that came afterwards.
void File::note_recovery(uint64_t uncongested_ports)
{
    monitor_.lock();
    ++changes_;
    const uint64_t ports = refused_ports_ & uncongested_ports;
    refused_ports_ &= ~ports;
    if (info_.monitors_congestion != 0)
        recovered_ports_ |= ports;
    else if (ports != 0)
        hints_ = RP_AFRDS_READABLE | RP_AFRDS_UNCONGESTED;
    announce(RP_AFRDS_WRITABLE | hints_ | flag_if(recovered_ports_ != 0, RP_AFRDS_READABLE));
}

// Brings the file and its socket up to date with each other.
void File::sync()
{
    if (const uint64_t ports = socket_->take_recovered_ports(); ports != 0)
        note_recovery(ports);
    pass_on();
    const rp_afrds_settings now = settings();
    monitor_.lock();
    const uint64_t arrived_bytes = socket_->hand_over(unread_);
    unread_bytes_ += arrived_bytes;
    if (std::exchange(receive_limit_, now.receive_bytes) != now.receive_bytes)
        is_congested_ = false;
    is_congested_ |= unread_bytes_ > receive_limit_;
    socket_->set_books(now.send_bytes, receive_limit_, unread_bytes_, is_congested_);

    sent_bytes_ = socket_->sent_bytes();
    const bool has_made_room = wants_room_ && has_room();
    wants_room_ &= !has_made_room;
    announce(flag_if(arrived_bytes != 0, RP_AFRDS_READABLE) | flag_if(has_made_room, RP_AFRDS_WRITABLE));
}

bool File::add_loan()
{
    const Lock lock{monitor_};
    if (loans_ == max_loans)
        return false;
    ++loans_;
    return true;
}

// On the loop.
void File::drop_loan()
{
    monitor_.lock();
    const bool is_last = --loans_ == 0 && socket_ == nullptr;
    monitor_.unlock();
    if (is_last)
        destroy(home_, this);
}

void File::retire(Operation& operation, bool is_wanted)
{
    if (!is_wanted || socket_ == nullptr) {
        destroy(loop_, &operation);
        return drop_loan();
    }
    monitor_.lock();
    notices_.push_back(operation);
    announce(RP_AFRDS_READABLE);
}

} // namespace rp::rds
