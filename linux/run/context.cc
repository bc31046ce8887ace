// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/context.h"

#include "linux/run/descriptors.h"
#include "linux/run/device.h"

#include <unistd.h>

namespace rp::run {
namespace {

template <class T>
bool take_value(ConstBytes& bytes, T& value)
{
    if (bytes.size() < sizeof value)
        return false;
    copy_bytes(&value, bytes.data(), sizeof value);
    bytes = bytes.subspan(sizeof value);
    return true;
}

// Its lengths are in words of 4 bytes, and count the header. If it has an answer, it begins with the address for that.
int parse_ordinary(const ib_uverbs_cmd_hdr& header, ConstBytes rest, const Handler& handler, Command& command)
{
    if (header.in_words * size_t{4} != sizeof header + rest.size())
        return EINVAL;
    if (rest.size() < handler.least_request_bytes)
        return ENOSPC;
    command = {.request = rest.first(handler.least_request_bytes),
               .driver_request = rest.subspan(handler.least_request_bytes),
               .room = header.out_words * size_t{4}};
    take_value(rest, command.answer_at);
    return 0;
}

// Its lengths are in words of 8 bytes, and do not.
int parse_extended(const ib_uverbs_cmd_hdr& header, ConstBytes rest, const Handler& handler, Command& command)
{
    ib_uverbs_ex_cmd_hdr more{};
    if (!take_value(rest, more) || (header.in_words + more.provider_in_words) * size_t{8} != rest.size())
        return EINVAL;
    const size_t request_bytes = header.in_words * size_t{8};
    if (request_bytes < handler.least_request_bytes)
        return ENOSPC;
    if (more.cmd_hdr_reserved != 0 || (more.response == 0) != (header.out_words + more.provider_out_words == 0))
        return EINVAL;
    command = {.is_extended = true,
               .request = rest.first(request_bytes),
               .driver_request = rest.subspan(request_bytes),
               .answer_at = more.response,
               .room = header.out_words * size_t{8},
               .driver_room = more.provider_out_words * size_t{8}};
    return 0;
}

} // namespace

int Command::write_answer(const void* common, size_t common_bytes, const void* driver, size_t driver_bytes) const
{
    if (room < common_bytes)
        return ENOSPC;
    if ((is_extended ? driver_room : room - common_bytes) < driver_bytes)
        return EINVAL;
    SHM_TRY(copy_to_program(answer_at, common, common_bytes));
    return copy_to_program(answer_at + (is_extended ? room : common_bytes), driver, driver_bytes);
}

Context::Context()
{
    device().contexts.push_back(*this);
}

Context::~Context()
{
    if (async_events_ != nullptr)
        async_events_->context = nullptr;
    std::erase(objects_, nullptr);
    std::ranges::sort(objects_, {}, [](const auto& object) { return object->kind; });
    for (std::unique_ptr<Object>& object : objects_)
        object.reset();
}

int Context::write(ConstBytes bytes)
{
    ib_uverbs_cmd_hdr header{};
    if (!take_value(bytes, header) ||
        (header.command & ~(IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_CMD_COMMAND_MASK)) != 0)
        return EINVAL;
    const Handler* handler = find_handler(header.command);
    if (handler == nullptr)
        return EOPNOTSUPP;
    Command command{};
    const bool is_extended = (header.command & IB_USER_VERBS_CMD_FLAG_EXTENDED) != 0;
    SHM_TRY((is_extended ? parse_extended : parse_ordinary)(header, bytes, *handler, command));
    if (is_device_removed())
        return EIO;
    if ((async_events_ == nullptr) != (header.command == IB_USER_VERBS_CMD_GET_CONTEXT))
        return EINVAL;
    const int error = handler->run(*this, command);
    if (!std::exchange(has_met_parents_, false) || error == 0)
        return error;
    remark("inherited object", "a verb was refused (EACCES): its queue, key or address handle was made before fork, "
                               "and is the parent's");
    return EACCES;
}

int Context::pass_to_child() const
{
    SHM_TRY(Device::open());
    SHM_TRY(device().start_progress_thread());
    const auto heir = std::make_shared<Context>();
    heir->device_number = device_number;
    for (const std::unique_ptr<Object>& object : objects_) {
        const bool is_domain = object != nullptr && object->kind == Domain::own_kind;
        heir->objects_.push_back(is_domain ? std::make_unique<Domain>(++device().last_domain) : nullptr);
        heir->is_parents_.push_back(!is_domain);
    }
    if (async_events_ != nullptr) {
        heir->begin(std::make_shared<EventQueue>(sizeof(ib_uverbs_async_event_desc)));
        int fd = -1;
        SHM_TRY(heir->async_events_->open(fd));
        const int error = replace_inherited(*async_events_, fd, heir->async_events_);
        close(fd);
        SHM_TRY(error);
    }
    return replace_inherited(*this, device().arena.descriptor(), heir);
}

void Context::begin(std::shared_ptr<EventQueue> events)
{
    async_events_ = std::move(events);
    async_events_->context = this;
    device_events_.emplace(async_events_, 0);
}

void Context::on_removal()
{
    if (!device_events_.has_value())
        return;
    device_events_->raise(Event::device_fatal);
    async_events_->end();
    for (const std::weak_ptr<EventQueue>& channel : channels_) {
        if (const std::shared_ptr<EventQueue> open = channel.lock())
            open->end();
    }
}

void Context::keep(std::unique_ptr<Object> object)
{
    if (free_handles_.empty())
        return objects_.push_back(std::move(object));
    objects_[free_handles_.back()] = std::move(object);
    free_handles_.pop_back();
}

void Context::destroy(uint32_t handle)
{
    objects_[handle].reset();
    free_handles_.push_back(handle);
}

std::shared_ptr<EventQueue> Context::find_channel(int fd) const
{
    const std::shared_ptr<File> file = file_of(fd);
    for (const std::weak_ptr<EventQueue>& channel : channels_) {
        if (std::shared_ptr<EventQueue> open = channel.lock(); open != nullptr && open == file)
            return open;
    }
    return nullptr;
}

void Context::add_channel(const std::shared_ptr<EventQueue>& channel)
{
    std::erase_if(channels_, [](const std::weak_ptr<EventQueue>& known) { return known.expired(); });
    channels_.push_back(channel);
}

} // namespace rp::run
