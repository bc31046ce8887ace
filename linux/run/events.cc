// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/objects.h"

namespace rp::run {

int EventQueue::read(uint64_t to, size_t& bytes)
{
    if (pending_.empty())
        return has_ended_ ? EIO : EAGAIN;
    if (bytes < record_bytes_)
        return EINVAL;
    const auto [source, event] = pending_.front();
    const ib_uverbs_async_event_desc record{source->user_handle_, static_cast<uint32_t>(event)};
    SHM_TRY(copy_to_program(to, &record, record_bytes_));
    bytes = record_bytes_;
    ++source->reported_;
    pending_.pop_front();
    update(false);
    return 0;
}

void EventQueue::end()
{
    has_ended_ = true;
    update(true);
}

void EventQueue::update(bool has_news)
{
    if (has_news || (pending_.empty() && !has_ended_))
        set_readable(has_news);
}

EventSource::~EventSource()
{
    if (raised_ == reported_)
        return;
    std::erase_if(queue_->pending_, [&](const EventQueue::Pending& pending) { return pending.source == this; });
    queue_->update(false);
}

void EventSource::raise(Event event)
{
    if (queue_ == nullptr)
        return;
    ++raised_;
    queue_->pending_.push_back({this, event});
    queue_->update(true);
}

} // namespace rp::run
