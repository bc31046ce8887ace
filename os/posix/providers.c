// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The providers that a process has.
#include "os/socket.h"

extern const struct os_provider verbs_provider;

const struct os_provider* const* os_providers(void)
{
    static const struct os_provider* const providers[] = {
#ifdef RP_HAVE_VERBS
        &verbs_provider,
#endif
        &core_iwarp_provider,
        NULL,
    };
    return providers;
}
