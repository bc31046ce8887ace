// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "tools/common/backlog.h"

#include <thread>

namespace rp::cli {

static constexpr size_t max_backlog_bytes = 32 << 20;

Backlog::Backlog(void (*write)(const void*, size_t))
{
    std::thread{[this, write] { run(write); }}.detach();
}

bool Backlog::add(const void* bytes, size_t count)
try {
    const std::lock_guard lock{mutex_};
    if (bytes_ + count > max_backlog_bytes)
        return false;
    blocks_.emplace_back(static_cast<const char*>(bytes), count);
    bytes_ += count;
    changed_.notify_all();
    return true;
} catch (const std::bad_alloc&) {
    return false;
}

void Backlog::drain(bool (*is_in_a_hurry)())
{
    std::unique_lock lock{mutex_};
    while (!blocks_.empty()) {
        if (changed_.wait_for(lock, std::chrono::seconds{1}) == std::cv_status::timeout && is_in_a_hurry())
            return;
    }
}

void Backlog::run(void (*write)(const void*, size_t))
{
    for (std::unique_lock lock{mutex_};; changed_.notify_all()) {
        changed_.wait(lock, [this] { return !blocks_.empty(); });
        const std::string& block = blocks_.front();
        lock.unlock();
        write(block.data(), block.size());
        lock.lock();
        bytes_ -= block.size();
        blocks_.pop_front();
    }
}

} // namespace rp::cli
