// SPDX-License-Identifier: MIT OR GPL-2.0-only
// CRC32c (Castagnoli). `crc` is the checksum of all earlier bytes: 0 at the start.
#pragma once

#include <cstddef>
#include <cstdint>

namespace rp::iwarp {

// Each falls back on the next where the processor lacks what it needs: AVX-512's carry-less products, then SSE4.2.
[[gnu::noinline]] uint32_t crc32c(uint32_t crc, const uint8_t* bytes, size_t count);
uint32_t crc32c_scalar(uint32_t crc, const uint8_t* bytes, size_t count);
uint32_t crc32c_portable(uint32_t crc, const uint8_t* bytes, size_t count);

} // namespace rp::iwarp
