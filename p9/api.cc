// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The C calls on a connection, and the options and answers that a listener shares with it.
#include "core/util/assert.h"
#include "core/util/context.h"
#include "core/util/report.h"
#include "core/util/sized.h"
#include "p9/connection.h"

using namespace rp;
using namespace rp::p9;

static rp_status enter_conn(const rp_p9_conn* conn, const char* call = __builtin_FUNCTION())
{
    return conn != nullptr ? check_context(conn->loop(), call) : RP_E_INVALID;
}

rp_status rp::p9::load_options(rp_loop* loop, const rp_p9_options* given, rp_p9_options& options)
{
    if (const rp_status status = load_sized(given, options); status != RP_OK)
        return fail(loop, status, "rp_p9_options.size must be set to its sizeof");
    options.msize = or_default(options.msize, 128 << 10);
    options.depth = or_default(options.depth, 32);
    options.max_connections = or_default(options.max_connections, 64);
    options.connect_timeout_ns = or_default(options.connect_timeout_ns, 10 * RP_SECOND);
    if (options.msize < RP_P9_MIN_MSIZE || options.msize > RP_P9_MAX_MSIZE)
        return fail(loop, options.msize < RP_P9_MIN_MSIZE ? RP_E_INVALID : RP_E_TOO_BIG,
                    "rp_p9_options.msize must be from 4 KiB to 1 MiB");
    if (options.depth < 2 || options.depth > RP_P9_MAX_DEPTH)
        return fail(loop, options.depth < 2 ? RP_E_INVALID : RP_E_TOO_BIG, "rp_p9_options.depth must be from 2 to 256");
    if ((options.flags & ~uint32_t{RP_P9_HALF_CLOSE}) != 0 || options.reserved != 0)
        return fail(loop, RP_E_INVALID, "rp_p9_options has an unknown flag, or `reserved` is not 0");
    return RP_OK;
}

rp_status rp::p9::store_info(rp_loop* loop, const rp_p9_info& info, rp_p9_info* wanted)
{
    if (store_sized(info, wanted) != RP_OK)
        return fail(loop, RP_E_INVALID, "rp_p9_info is null, or its size is not set");
    return RP_OK;
}

rp_status rp_p9_connect(rp_loop* loop, const rp_addr* peer, const rp_p9_options* options, rp_p9_handler* handler,
                        void* context, rp_p9_conn** conn)
{
    RP_TRY(check_context(loop));
    if (peer == nullptr || handler == nullptr || conn == nullptr)
        return fail(loop, RP_E_INVALID, "rp_p9_connect needs a peer, a handler and a place for the connection");
    rp_p9_options loaded;
    RP_TRY(load_options(loop, options, loaded));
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
    if (enter_conn(conn) != RP_OK)
        return;
    if (handler != nullptr)
        conn->set_handler(handler, context);
    else
        report_limit(conn->loop(), "9p: rp_p9_set_handler is ignored, as its handler is null");
}

rp_status rp_p9_query(const rp_p9_conn* conn, rp_p9_info* info)
{
    RP_TRY(enter_conn(conn));
    return conn->query(info);
}

static rp_status check_head(const rp_p9_conn* conn, const void* head, uint32_t head_bytes)
{
    if (head == nullptr || head_bytes < RP_P9_HEADER_BYTES)
        return fail(conn->loop(), RP_E_INVALID, "`head` must hold at least the 7 bytes of a 9P header");
    return RP_OK;
}

rp_status rp_p9_send(rp_p9_conn* conn, const void* head, uint32_t head_bytes, const void* data, uint32_t data_bytes)
{
    RP_TRY(enter_conn(conn));
    RP_TRY(check_head(conn, head, head_bytes));
    if (data == nullptr && data_bytes != 0)
        return fail(conn->loop(), RP_E_INVALID, "`data` is null, but `data_bytes` is not 0");
    return conn->send({static_cast<const uint8_t*>(head), head_bytes}, {static_cast<const uint8_t*>(data), data_bytes});
}

rp_status rp_p9_send_pages(rp_p9_conn* conn, const void* head, uint32_t head_bytes, const rp_pages* data,
                           rp_callback* released, void* context)
{
    RP_TRY(enter_conn(conn));
    RP_TRY(check_head(conn, head, head_bytes));
    if (data == nullptr || released == nullptr)
        return fail(conn->loop(), RP_E_INVALID, "rp_p9_send_pages needs `data` and `released`");
    return conn->send({static_cast<const uint8_t*>(head), head_bytes}, *data, {released, context});
}

rp_status rp_p9_shutdown(rp_p9_conn* conn)
{
    RP_TRY(enter_conn(conn));
    return conn->shutdown();
}

void rp_p9_close(rp_p9_conn* conn)
{
    if (enter_conn(conn) == RP_OK)
        conn->close();
}
