// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "soft/shm/pull.h"

#include "soft/shm/poller.h"
#include "soft/shm/socket.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <strings.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace rp::shm {
namespace {

bool may_trace_anyone()
{
    __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
    __user_cap_data_struct sets[2] = {};
    return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & 1U << CAP_SYS_PTRACE) != 0;
}

char yama_scope()
{
    char scope = '0';
    Descriptor file;
    if (file.open([] { return open("/proc/sys/kernel/yama/ptrace_scope", O_RDONLY | O_CLOEXEC); }) != 0)
        return scope;
    return read(file.get(), &scope, 1) == 1 ? scope : '0';
}

} // namespace

bool may_copy_directly(CopyMode mode)
{
    return mode == CopyMode::direct || (mode == CopyMode::automatic && prctl(PR_GET_SECCOMP) <= 0);
}

bool parse_copy_mode(const char* text, CopyMode& mode)
{
    const auto says = [&](const char* word) { return strcasecmp(text != nullptr ? text : "", word) == 0; };
    mode = says("direct") ? CopyMode::direct : says("staged") ? CopyMode::staged : CopyMode::automatic;
    return mode != CopyMode::automatic || says("") || says("auto");
}

Obstacle obstacle_to_pulling(CopyMode mode)
{
    if (mode == CopyMode::staged)
        return Obstacle::setting;
    if (!may_copy_directly(mode))
        return Obstacle::seccomp;
    char byte = 0, copy = 0;
    const iovec from{&byte, 1}, to{&copy, 1};
    if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) != 1)
        return Obstacle::refusal;
    const char scope = yama_scope();
    return scope == '3' || (scope != '0' && !may_trace_anyone()) ? Obstacle::yama : Obstacle::none;
}

void Puller::attach(CopyMode mode, int socket, Layout& layout, int side)
{
    own_ = &layout.status[side];
    peer_ = &layout.status[1 - side];
    const ucred peer = peer_of(socket);
    if (peer.uid != geteuid() || peer.pid == 0)
        return;
    mode_ = mode;
    pid_ = peer.pid;
    may_try_ = may_copy_directly(mode);
    challenge_ = random_number();
    challenge_offset_ = reinterpret_cast<uintptr_t>(&own_->challenge) - reinterpret_cast<uintptr_t>(&layout);
    own_->challenge = challenge_;
    own_->mapped_at = reinterpret_cast<uintptr_t>(&layout);
    own_->pulls = may_try_ ? 1 : 0;
}

bool Puller::pull(const Extents& to, std::span<const iovec> from)
{
    uint64_t answer = ~challenge_;
    iovec local[Extents::capacity + 2] = {{&answer, sizeof answer}};
    iovec remote[Extents::capacity + 1] = {
        {reinterpret_cast<void*>(peer_->mapped_at + challenge_offset_), sizeof answer}};
    std::ranges::copy(to.items(), local + 1);
    std::ranges::copy(from, remote + 1);
    const ssize_t got = may_try_ && may_copy_directly(mode_)
                            ? process_vm_readv(pid_, local, to.items().size() + 1, remote, from.size() + 1, 0)
                            : -1;
    if (got > 0 && answer != challenge_)
        to.zero(); // these are a stranger's bytes
    may_try_ = got == static_cast<ssize_t>(sizeof answer + to.bytes()) && answer == challenge_;
    if (!may_try_)
        own_->pulls = 0;
    return may_try_;
}

} // namespace rp::shm
