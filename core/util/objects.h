// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Checked allocation through a loop, and the few helpers that stand in for <memory> and <cstring> in a kernel.
#pragma once

#include "rdmaport/loop.h"

#include <cstddef>
#include <cstdint>
#include <new>
#include <span>
#include <utility>

namespace rp {

using Bytes = std::span<uint8_t>;
using ConstBytes = std::span<const uint8_t>;

// Unlike memcpy and memset, these take a null pointer with a count of 0.
inline void copy_bytes(void* to, const void* from, size_t count)
{
    if (count == 0)
        return;
    // Where g++ knows a bound on the count it emits a string instruction, which takes several times as long as the
    // call.
    if (!__builtin_constant_p(count))
        asm("" : "+r"(count));
    __builtin_memcpy(to, from, count);
}

inline void zero_bytes(void* to, size_t count)
{
    if (count != 0)
        __builtin_memset(to, 0, count);
}

template <class T>
constexpr T round_up(T value, T multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

constexpr bool is_shortage(rp_status status)
{
    return status == RP_E_NO_MEMORY || status == RP_E_LOCKED_MEMORY || status == RP_E_NO_RESOURCES;
}

// A base for objects whose address others hold.
struct Pinned {
    Pinned() = default;
    Pinned(const Pinned&) = delete;
    Pinned& operator=(const Pinned&) = delete;
};

// An object followed by `extra` zeroed bytes, in one block. Null without memory.
template <class T, class... Args>
[[nodiscard]] T* create_with_tail(rp_loop* loop, size_t extra, Args&&... args)
{
    static_assert(alignof(T) <= 8, "kmem_alloc promises no more");
    void* block = rp_alloc(loop, round_up<size_t>(sizeof(T), 8) + extra);
    return block != nullptr ? new (block) T(std::forward<Args>(args)...) : nullptr;
}

template <class T>
void* tail_of(T* object)
{
    return reinterpret_cast<uint8_t*>(object) + round_up<size_t>(sizeof(T), 8);
}

template <class T>
void destroy_with_tail(rp_loop* loop, T* object, size_t extra)
{
    if (object == nullptr)
        return;
    object->~T();
    rp_free(loop, object, round_up<size_t>(sizeof(T), 8) + extra);
}

template <class T, class... Args>
[[nodiscard]] T* create(rp_loop* loop, Args&&... args)
{
    return create_with_tail<T>(loop, 0, std::forward<Args>(args)...);
}

template <class T>
void destroy(rp_loop* loop, T* object)
{
    destroy_with_tail(loop, object, 0);
}

// An owned run of default-constructed elements, sized once.
template <class T>
class Array : Pinned {
public:
    ~Array() { reset(); }

    [[nodiscard]] rp_status allocate(rp_loop* loop, size_t count)
    {
        static_assert(alignof(T) <= 8, "kmem_alloc promises no more");
        reset();
        if (count == 0)
            return RP_OK;
        void* block = count <= SIZE_MAX / sizeof(T) ? rp_alloc(loop, count * sizeof(T)) : nullptr;
        if (block == nullptr)
            return RP_E_NO_MEMORY;
        loop_ = loop;
        items_ = {static_cast<T*>(block), count};
        for (T& item : items_)
            new (&item) T;
        return RP_OK;
    }

    void reset()
    {
        for (T& item : items_)
            item.~T();
        if (!items_.empty())
            rp_free(loop_, items_.data(), items_.size_bytes());
        items_ = {};
    }

    void swap(Array& other)
    {
        std::swap(loop_, other.loop_);
        std::swap(items_, other.items_);
    }

    T& operator[](size_t index) const { return items_[index]; }
    T* data() const { return items_.data(); }
    T* begin() const { return items_.data(); }
    T* end() const { return items_.data() + items_.size(); }
    size_t size() const { return items_.size(); }

private:
    rp_loop* loop_ = nullptr;
    std::span<T> items_;
};

} // namespace rp
