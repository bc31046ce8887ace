// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include <cstdlib>

void* planted()
{
    return std::malloc(1);
}
