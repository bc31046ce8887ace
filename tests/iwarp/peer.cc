// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>
#include <utility>

#include "os/posix/posix.h"
#include "tests/iwarp/peer.h"

namespace script {
namespace {

int new_socket(const rp_addr& addr)
{
    const int fd = socket(addr.family == RP_IPV6 ? AF_INET6 : AF_INET, SOCK_STREAM, 0), on = 1;
    CHECK(fd >= 0 && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
    return fd;
}

const os_env_ops* real_ops;
uint64_t clock_lead_ns;
char log_text[8192]; // not on the heap, where it would count as the test's leak

} // namespace

Socket::Socket(Socket&& other) noexcept : loop_{other.loop_}, fd_{std::exchange(other.fd_, -1)}
{
}

Socket Socket::connect(TestLoop& loop, const rp_addr& peer, int buffer_bytes)
{
    Socket made{loop, new_socket(peer)};
    if (buffer_bytes != 0)
        CHECK(setsockopt(made.fd_, SOL_SOCKET, SO_RCVBUF, &buffer_bytes, sizeof buffer_bytes) == 0);
    sockaddr_storage native;
    const socklen_t length = rp_addr_to_sockaddr(&peer, &native);
    CHECK(::connect(made.fd_, reinterpret_cast<sockaddr*>(&native), length) == 0);
    return made;
}

Socket Socket::bind(TestLoop& loop, const char* local)
{
    const rp_addr addr = rp::test::address(local);
    Socket made{loop, new_socket(addr)};
    sockaddr_storage native;
    const socklen_t length = rp_addr_to_sockaddr(&addr, &native);
    CHECK(::bind(made.fd_, reinterpret_cast<sockaddr*>(&native), length) == 0);
    return made;
}

Socket Socket::listen(TestLoop& loop, const char* local)
{
    Socket made = bind(loop, local);
    CHECK(::listen(made.fd_, 8) == 0);
    return made;
}

Socket Socket::accept()
{
    loop_->run_until([&] { return has_input(); });
    return {*loop_, ::accept(fd_, nullptr, nullptr)};
}

rp_addr Socket::address() const
{
    sockaddr_storage native;
    socklen_t length = sizeof native;
    CHECK(getsockname(fd_, reinterpret_cast<sockaddr*>(&native), &length) == 0);
    rp_addr addr;
    posix_from_sockaddr(reinterpret_cast<sockaddr*>(&native), &addr);
    return addr;
}

void Socket::write(const Data& data)
{
    size_t sent = 0;
    loop_->run_until([&] {
        const ssize_t count = send(fd_, data.data() + sent, data.size() - sent, MSG_DONTWAIT | MSG_NOSIGNAL);
        CHECK(count >= 0 || errno == EAGAIN);
        sent += count > 0 ? count : 0;
        return sent == data.size();
    });
}

bool Socket::has_input() const
{
    pollfd watch{.fd = fd_, .events = POLLIN};
    return poll(&watch, 1, 0) == 1;
}

bool Socket::read_some(Data& data, size_t limit, bool allow_reset)
{
    rp_loop_run(*loop_, 0);
    loop_->run_until([&] { return has_input(); });
    Data part(limit);
    const ssize_t count = recv(fd_, part.data(), limit, 0);
    CHECK_TEXT(count >= 0 || allow_reset, "the connection was reset");
    if (count > 0)
        data.insert(data.end(), part.begin(), part.begin() + count);
    return count > 0;
}

Data Socket::read(size_t count)
{
    Data data;
    while (data.size() < count)
        CHECK_TEXT(read_some(data, count - data.size(), false), "the connection closed early");
    return data;
}

Data Socket::read_mpa()
{
    const Data header = read(20);
    return header + read(number_at(header, 18, 2));
}

Segment Socket::read_segment(bool with_crc)
{
    const Data length = read(2);
    return parse(length + read((2 + number_at(length, 0, 2) + 3) / 4 * 4 + 2), with_crc).at(0);
}

Data Socket::read_to_end(bool allow_reset)
{
    Data data;
    while (read_some(data, 1 << 16, allow_reset)) {
    }
    return data;
}

void Socket::close()
{
    if (fd_ >= 0)
        ::close(std::exchange(fd_, -1));
}

void Socket::reset()
{
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    CHECK(setsockopt(fd_, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once) == 0);
    close();
}

End::End(TestLoop& loop, rp_cm_id* adopted) : id{adopted}, loop_{loop}
{
    if (adopted != nullptr)
        rp_cm_set_handler(id, on_event, this);
    else
        CHECK_OK(rp_cm_create(loop, on_event, this, &id));
}

void End::on_event(void* context, const rp_cm_event* event)
{
    End* end = static_cast<End*>(context);
    if (event->type == RP_CM_CONNECT_REQUEST)
        end = end->requests.emplace_back(std::make_unique<End>(end->loop_, event->id)).get();
    end->record(*event);
}

void End::record(const rp_cm_event& event)
{
    last = event;
    seen_ |= 1U << event.type;
    const auto* bytes = static_cast<const uint8_t*>(event.private_data);
    if (event.private_data_bytes != 0)
        private_data.assign(bytes, bytes + event.private_data_bytes);
}

rp_addr End::listen(const char* local)
{
    const rp_addr addr = rp::test::address(local);
    CHECK_OK(rp_cm_bind(id, &addr));
    CHECK_OK(rp_cm_listen(id, 1000));
    return info().local;
}

rp_cm_info End::info() const
{
    rp_cm_info info{.size = sizeof info};
    CHECK_OK(rp_cm_query(id, &info));
    return info;
}

std::unique_ptr<End> End::take_request()
{
    loop_.run_until([&] { return !requests.empty(); });
    auto request = std::move(requests.front());
    requests.pop_front();
    return request;
}

void End::connect(const rp_addr& peer, rp_cm_params params)
{
    params.size = sizeof params;
    CHECK_OK(rp_cm_resolve_addr(id, &peer, 0));
    await(RP_CM_ADDR_RESOLVED);
    CHECK_OK(rp_cm_resolve_route(id, 0));
    await(RP_CM_ROUTE_RESOLVED);
    CHECK_OK(rp_cm_connect(id, &params));
}

void End::accept(rp_cm_params params)
{
    params.size = sizeof params;
    CHECK_OK(rp_cm_accept(id, &params));
    await(RP_CM_ESTABLISHED);
}

void End::await(rp_cm_event_type type)
{
    const auto has_come = [&] { return (seen_ & (1U << type)) != 0; };
    loop_.run_until([&] { return has_come() || last.is_final; });
    CHECK_TEXT(has_come(), rp_status_name(last.status));
}

rp_status End::await_end()
{
    loop_.run_until([&] { return last.is_final; });
    return last.status;
}

Work& End::prepare(rp_op op, const Data& memory, uint32_t flags, Window target)
{
    Work& work = works.emplace_back(Work{.memory = memory});
    work.wr = {.context = &work,
               .op = static_cast<uint16_t>(op),
               .flags = flags,
               .remote_addr = target.addr,
               .remote_key = target.key};
    work.wr.done = [](rp_wr* wr) {
        static_cast<Work*>(wr->context)->done = true;
        rp_mem_unmap(wr->segments[0].mem);
    };
    if (!memory.empty()) {
        rp_segment& segment = work.wr.segments[work.wr.segment_count++];
        segment = {.addr = work.memory.data(), .bytes = static_cast<uint32_t>(memory.size())};
        CHECK_OK(rp_mem_map(rp_cm_device(id), segment.addr, segment.bytes, RP_MEM_SOURCE | RP_MEM_SINK, &segment.mem));
    }
    return work;
}

Work& End::post(rp_op op, const Data& memory, uint32_t flags, Window target)
{
    Work& work = prepare(op, memory, flags, target);
    CHECK_OK(rp_post(id, &work.wr));
    return work;
}

rp_status End::finish(Work& work)
{
    loop_.run_until([&] { return work.done; });
    return work.wr.status;
}

Window End::expose(const Data& memory, uint32_t flags)
{
    Work& work = post(RP_OP_EXPOSE, memory, flags);
    CHECK_OK(finish(work));
    return {work.wr.remote_key, work.wr.remote_addr};
}

Link::Link(TestLoop& loop, End& listener, const rp_addr& addr, uint32_t receive_bytes, int buffer_bytes)
    : socket{Socket::connect(loop, addr, buffer_bytes)}
{
    socket.write(mpa_request(enhanced | crc, 2, depths(2, 2)));
    end = listener.take_request();
    receive = &end->post(RP_OP_RECEIVE, Data(receive_bytes));
    end->accept({.responder_resources = 2, .initiator_depth = 2});
    CHECK(socket.read_mpa() == mpa_reply(enhanced | crc, 2, depths(2, 2)));
}

Link::~Link()
{
    if (end == nullptr)
        return;
    rp_cm_disconnect(end->id);
    end->await_end();
}

std::string explain(rp_loop* loop, rp_status status)
{
    char line[RP_EXPLANATION_BYTES];
    return rp_loop_explain(loop, status, line);
}

size_t open_descriptors()
{
    size_t count = 0;
    for (int fd = 0; fd < 2048; ++fd)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

int descriptor_facing(const rp_addr& peer)
{
    for (int fd = 0; fd < 2048; ++fd) {
        sockaddr_in native{};
        socklen_t length = sizeof native;
        if (getpeername(fd, reinterpret_cast<sockaddr*>(&native), &length) == 0 && native.sin_family == AF_INET &&
            ntohs(native.sin_port) == peer.port)
            return fd;
    }
    FAIL("no socket is connected to that address");
    return -1;
}

bool is_emulated()
{
    const bool emulated = std::getenv("RDMAPORT_EMULATED") != nullptr;
    if (emulated)
        std::puts("skipped: qemu-user takes every TCP option for an integer");
    return emulated;
}

void instrument(rp_loop* loop)
{
    static os_env_ops ops;
    real_ops = core_loop_env(loop)->ops;
    clock_lead_ns = 0;
    log_text[0] = '\0';
    ops = *real_ops;
    ops.now_ns = [](os_env* env) { return real_ops->now_ns(env) + clock_lead_ns; };
    ops.wait = [](os_env* env, uint64_t until_ns) {
        real_ops->wait(env, until_ns - std::min(until_ns, clock_lead_ns));
    };
    ops.log = [](os_env*, const char* line) {
        const size_t used = std::strlen(log_text);
        std::snprintf(log_text + used, sizeof log_text - used, "%s\n", line);
    };
    core_loop_env(loop)->ops = &ops;
}

void skip_time(rp_loop* loop, uint64_t skipped_ns)
{
    rp_loop_run(loop, 0); // so that the timers of what has just been asked for start before
    clock_lead_ns += skipped_ns;
}

void pass_time(rp_loop* loop, uint64_t passed_ns)
{
    constexpr uint64_t step_ns = 10 * RP_MILLISECOND;
    for (uint64_t passed = 0; passed < passed_ns; passed += step_ns)
        skip_time(loop, step_ns);
}

int lines_logged(const std::string& part)
{
    int count = 0;
    for (const char* at = log_text; (at = std::strstr(at, part.c_str())) != nullptr; at += std::strcspn(at, "\n"))
        ++count;
    return count;
}

} // namespace script
