// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Memory regions and windows. Nothing is pinned: a key is a record (tables.h), and the device uses the program's own
// addresses. A call that returns an int gives 0 or an errno.
#pragma once

#include "linux/run/objects.h"
#include "linux/run/tables.h"

namespace rp::run {

class Key : public Object {
public:
    ~Key() override;

    // Null unless the key's upper bits are those of a region or window that exists.
    static Key* find(uint32_t key);
    uint32_t value() const { return record_->key; }

protected:
    Key(Kind own_kind, Domain& owner) : Object{own_kind}, domain_{&owner} {}
    [[nodiscard]] int create(KeyRecord record);
    // Once it returns, nothing more is done under what the record said before.
    void rewrite(const KeyRecord& record);

    Use<Domain> domain_;
    KeyRecord* record_ = nullptr;
};

class Region final : public Key {
public:
    static constexpr Kind own_kind = Kind::region;
    explicit Region(Domain& owner) : Key{own_kind, owner} {}

    [[nodiscard]] int create(const ib_uverbs_reg_mr& request);
};

// A request to bind a window.
struct Binding {
    uint64_t first, bytes;
    uint32_t region_key, window_key, new_key;
    uint32_t access;
};

class Window final : public Key {
public:
    static constexpr Kind own_kind = Kind::window;
    Window(Domain& owner, bool is_of_type_2) : Key{own_kind, owner}, is_of_type_2_{is_of_type_2} {}

    [[nodiscard]] int create() { return Key::create({.state = KeyRecord::State::unbound_window}); }

    // Both are for a queue pair, and may say in `why` what the fault alone does not.
    static shm::Fault bind(const Binding& binding, uint32_t domain, uint32_t qp_number, const char*& why);
    static shm::Fault invalidate(uint32_t key, uint32_t domain, const char*& why);

private:
    static Window* find(uint32_t key, uint32_t domain, shm::Fault& fault);

    const bool is_of_type_2_;
    Use<Key> region_;
};

// Brings the pages in, as pinning would. False if a copy would raise a signal: they are unmapped, protected, or past
// the end of their file. Before Linux 5.14 only the first shows.
bool is_usable(uint64_t address, uint64_t bytes, bool is_written);
// Writes the range to the file behind it, if there is one.
bool persist(uint64_t address, uint64_t bytes);

} // namespace rp::run
