// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What a program makes with commands, and names by handles. All of it lives under the lock.
#pragma once

#include "linux/run/abi.h"
#include "linux/run/file.h"
#include "soft/shm/queue_pair.h"

#include <deque>

namespace rp::run {

class Object : Pinned {
public:
    // Each uses only those that come after it.
    enum class Kind : uint8_t { queue_pair, address, window, region, shared_receives, completions, domain };

    explicit Object(Kind own_kind) : kind{own_kind} {}
    virtual ~Object() = default;

    const Kind kind;
    uint32_t users = 0; // it cannot be destroyed while it has any
};

// Counts as a user of an object.
template <class T>
class Use : Pinned {
public:
    explicit Use(T* object = nullptr) { reset(object); }
    ~Use() { reset(nullptr); }

    void reset(T* object)
    {
        if (object != nullptr)
            ++object->users;
        if (object_ != nullptr)
            --object_->users;
        object_ = object;
    }
    T* get() const { return object_; }
    T* operator->() const { return object_; }

private:
    T* object_ = nullptr;
};

struct Domain final : Object {
    static constexpr Kind own_kind = Kind::domain;
    explicit Domain(uint32_t number) : Object{own_kind}, id{number} {}

    const uint32_t id; // unique in the process
};

struct AddressHandle final : Object {
    static constexpr Kind own_kind = Kind::address;
    AddressHandle(Domain& owner, const shm::Destination& route) : Object{own_kind}, domain{&owner}, destination{route}
    {
    }

    Use<Domain> domain;
    shm::Destination destination;
};

class EventSource;

// A completion channel, or a context's asynchronous events.
class EventQueue final : public EventFile {
public:
    // The kernel's two records begin alike, so they differ only in size.
    explicit EventQueue(size_t record_bytes) : record_bytes_{record_bytes} {}
    int read(uint64_t to, size_t& bytes) override;

    int pass_to_child() const override { return context != nullptr ? context->pass_to_child() : EACCES; }

    // From then on a read that would wait gives EIO.
    void end();

    const File* context = nullptr; // whose asynchronous events these are

private:
    friend EventSource;

    struct Pending {
        EventSource* source;
        Event event;
    };

    void update(bool has_news);

    const size_t record_bytes_;
    std::deque<Pending> pending_;
    bool has_ended_ = false;
};

// One object's events on one queue. Those that have not been read end with it.
class EventSource : Pinned {
public:
    // The queue may be null.
    EventSource(std::shared_ptr<EventQueue> queue, uint64_t user_handle)
        : queue_{std::move(queue)}, user_handle_{user_handle}
    {
    }
    ~EventSource();

    void raise(Event event = {});
    // The provider library waits for as many acknowledgements.
    uint32_t reported() const { return reported_; }

private:
    friend EventQueue;

    std::shared_ptr<EventQueue> queue_;
    uint64_t user_handle_;
    uint32_t raised_ = 0, reported_ = 0;
};

} // namespace rp::run
