// SPDX-License-Identifier: MIT OR GPL-2.0-only
// CRC32c (Castagnoli). `crc` is the checksum of all earlier bytes: 0 at the start.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rp::iwarp {

// Uses the processor's instruction where there is one.
uint32_t crc32c(uint32_t crc, const uint8_t* bytes, size_t count);
uint32_t crc32c_portable(uint32_t crc, const uint8_t* bytes, size_t count);

} // namespace rp::iwarp
