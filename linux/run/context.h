// SPDX-License-Identifier: MIT OR GPL-2.0-only
// An open uverbs file: the commands that libibverbs writes to it, and the objects that they have made.
//
// context.cc takes a command apart, and commands.cc has a function for each. One that makes an object answers first and
// keeps the object only then, so a command that fails leaves nothing. A call that returns an int gives 0 or an errno.
#pragma once

#include "core/util/containers.h"
#include "linux/run/objects.h"

#include <optional>
#include <vector>

namespace rp::run {

// One command, without its headers. An answer has a common part and then the driver's.
struct Command {
    template <class Common>
    [[nodiscard]] int answer(const Common& common) const
    {
        return write_answer(&common, sizeof common, nullptr, 0);
    }
    template <class Common, class Driver>
    [[nodiscard]] int answer(const Common& common, const Driver& driver) const
    {
        return write_answer(&common, sizeof common, &driver, sizeof driver);
    }
    [[nodiscard]] int write_answer(const void* common, size_t common_bytes, const void* driver,
                                   size_t driver_bytes) const;

    bool is_extended;
    ConstBytes request, driver_request;
    uint64_t answer_at;
    size_t room, driver_room; // an ordinary command has one sum for both, in `room`
};

class Context final : public File, public AutoHook<void> {
public:
    Context();
    ~Context() override;
    int write(ConstBytes bytes) override;
    // librdmacm keeps a context for good, so a child needs it. The child's has the protection domains, and no other
    // object.
    int pass_to_child() const override;
    void on_removal();

    // By GET_CONTEXT, which comes before all else.
    void begin(std::shared_ptr<EventQueue> events);
    const std::shared_ptr<EventQueue>& async_events() const { return async_events_; }

    // Null unless the handle is one of that kind.
    template <class T>
    T* find(uint32_t handle) const
    {
        Object* object = handle < objects_.size() ? objects_[handle].get() : nullptr;
        if (object == nullptr && handle < is_parents_.size() && is_parents_[handle])
            has_met_parents_ = true;
        return object != nullptr && object->kind == T::own_kind ? static_cast<T*>(object) : nullptr;
    }
    // That of the next object.
    uint32_t next_handle() const { return free_handles_.empty() ? objects_.size() : free_handles_.back(); }
    void keep(std::unique_ptr<Object> object);
    void destroy(uint32_t handle);

    // A completion channel of this context, by the program's descriptor.
    std::shared_ptr<EventQueue> find_channel(int fd) const;
    void add_channel(const std::shared_ptr<EventQueue>& channel);

private:
    std::shared_ptr<EventQueue> async_events_;
    std::optional<EventSource> device_events_;
    std::vector<std::unique_ptr<Object>> objects_;
    std::vector<uint32_t> free_handles_;
    std::vector<bool> is_parents_;         // by handle, after a fork
    mutable bool has_met_parents_ = false; // in this command
    std::vector<std::weak_ptr<EventQueue>> channels_;
};

struct Handler {
    uint32_t number; // with the flag of an extended command
    size_t least_request_bytes;
    int (*run)(Context& context, const Command& command);
};

// Null for a command that the device does not have.
const Handler* find_handler(uint32_t number);

// In attributes.cc.
ib_uverbs_query_device_resp describe_device();
ib_uverbs_query_port_resp describe_port();
uint32_t max_cq_entries();
// Both remark on a refusal. The first gives EINVAL past the limit, and the second EOPNOTSUPP.
[[nodiscard]] int check_limit(const char* name, uint32_t asked, uint32_t limit);
[[nodiscard]] int refuse_feature(const char* feature);

} // namespace rp::run
