// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The C calls on a connection, and the options and answers that a listener shares with it.
#include "core/assert.h"
#include "core/sized.h"
#include "p9/connection.h"

using namespace rp;
using namespace rp::p9;

rp_status rp::p9::load_options(const rp_p9_options* given, rp_p9_options& options)
{
    RP_TRY(load_sized(given, options));
    options.msize = or_default(options.msize, 128 << 10);
    options.depth = or_default(options.depth, 32);
    options.max_connections = or_default(options.max_connections, 64);
    if (options.msize < RP_P9_MIN_MSIZE || options.depth < 2)
        return RP_E_INVALID;
    return options.msize > RP_P9_MAX_MSIZE || options.depth > RP_P9_MAX_DEPTH ? RP_E_TOO_BIG : RP_OK;
}

rp_status rp::p9::report(const rp_cm_id* id, rp_p9_info info, rp_p9_info* wanted)
{
    rp_cm_info cm{.size = sizeof cm};
    RP_TRY(rp_cm_query(id, &cm));
    info.provider = cm.provider;
    info.local = cm.local;
    info.peer = cm.peer;
    return store_sized(info, wanted);
}

rp_status rp_p9_connect(rp_loop* loop, const rp_addr* peer, const rp_p9_options* options, rp_p9_handler* handler,
                        void* context, rp_p9_conn** conn)
{
    if (peer == nullptr || handler == nullptr || conn == nullptr)
        return RP_E_INVALID;
    rp_p9_options loaded;
    RP_TRY(load_options(options, loaded));
    auto* made = create<rp_p9_conn>(loop, loop, loaded, handler, context);
    if (made == nullptr)
        return RP_E_NO_MEMORY;
    const rp_status status = made->connect(*peer);
    if (status == RP_OK)
        *conn = made;
    else
        made->close();
    return status;
}

void rp_p9_set_handler(rp_p9_conn* conn, rp_p9_handler* handler, void* context)
{
    conn->set_handler(handler, context);
}

rp_status rp_p9_query(const rp_p9_conn* conn, rp_p9_info* info)
{
    return conn->query(info);
}

rp_status rp_p9_send(rp_p9_conn* conn, const void* head, uint32_t head_bytes, const void* data, uint32_t data_bytes)
{
    return conn->send({static_cast<const uint8_t*>(head), head_bytes}, {static_cast<const uint8_t*>(data), data_bytes});
}

void rp_p9_close(rp_p9_conn* conn)
{
    if (conn != nullptr)
        conn->close();
}
