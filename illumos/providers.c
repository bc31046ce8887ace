// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The module's providers. IBTF knows only the global zone's addresses, so a loop of another zone cannot have it.
#include "illumos/ibtf/ibtf.h"

#include <sys/cred.h>

#include "os/socket.h"

const struct os_provider* const* os_providers(void)
{
    static const struct os_provider* const global[] = {&ibtf_provider, &core_iwarp_provider, NULL};
    static const struct os_provider* const others[] = {&core_iwarp_provider, NULL};
    return crgetzoneid(CRED()) == GLOBAL_ZONEID ? global : others;
}
