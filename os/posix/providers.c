// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The providers that a process has.
#include "os/socket.h"

extern const struct os_provider verbs_provider;
extern const struct os_provider shm_provider;

const struct os_provider* const* os_providers(void)
{
    static const struct os_provider* const providers[] = {
#ifdef RP_HAVE_VERBS
        &verbs_provider,
#endif
        &core_iwarp_provider,
#ifdef RP_HAVE_SHM
        &shm_provider,
#endif
        NULL,
    };
    return providers;
}
