// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Reads and writes the API's size-versioned structs, so that older and newer callers both work.
#pragma once

#include "core/util/objects.h"
#include "rdmaport/cm.h"

#include <algorithm>
#include <type_traits>

namespace rp {

// How much is read of a struct that is all zeros, even its size. A release that adds fields to T must specialise this
// to the size that T had before, since older programs pass no more.
template <class T>
constexpr size_t zeroed_bytes = sizeof(T);
template <>
inline constexpr size_t zeroed_bytes<rp_cm_params> = offsetof(rp_cm_params, dead_peer_ns) + sizeof(uint64_t);

// Fields that the caller does not know read as zero. Fields that we do not know must be zero. Null, or nothing but
// zeros, is all defaults.
template <class T>
[[nodiscard]] rp_status load_sized(const T* given, T& loaded)
{
    static_assert(std::has_unique_object_representations_v<T>, "a later field could hide in padding");
    loaded = T{};
    if (given == nullptr)
        return RP_OK;
    const auto are_zero = [bytes = reinterpret_cast<const uint8_t*>(given)](size_t from, size_t to) {
        return std::all_of(bytes + from, bytes + to, [](uint8_t byte) { return byte == 0; });
    };
    if (given->size < sizeof given->size)
        return given->size == 0 && are_zero(0, zeroed_bytes<T>) ? RP_OK : RP_E_INVALID;
    if (given->size > sizeof(T) && !are_zero(sizeof(T), given->size))
        return RP_E_UNSUPPORTED;
    copy_bytes(&loaded, given, std::min<size_t>(given->size, sizeof(T)));
    return RP_OK;
}

template <class T>
[[nodiscard]] rp_status store_sized(const T& value, T* wanted)
{
    if (wanted == nullptr || wanted->size < sizeof wanted->size)
        return RP_E_INVALID;
    const uint32_t size = wanted->size;
    if (size < sizeof(T)) {
        copy_bytes(wanted, &value, size);
    } else {
        *wanted = value;
        zero_bytes(wanted + 1, size - sizeof(T));
    }
    wanted->size = size;
    return RP_OK;
}

// Zero asks for the default.
template <class T>
constexpr T or_default(T value, std::type_identity_t<T> fallback)
{
    return value != 0 ? value : fallback;
}

} // namespace rp
