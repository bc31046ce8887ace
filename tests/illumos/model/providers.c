// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Stands in for illumos/providers.c, as the model has neither sockets nor zones.
#include "illumos/ibtf/ibtf.h"

const struct os_provider* const* os_providers(void)
{
    static const struct os_provider* const providers[] = {&ibtf_provider, NULL};
    return providers;
}
