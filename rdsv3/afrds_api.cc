// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The C API of rdmaport/afrds.h.
#include "core/util/sized.h"
#include "rdsv3/afrds_host.h"

using namespace rp;
using namespace rp::rds;

namespace {

File& file_of(rp_afrds_socket* socket)
{
    return *static_cast<File*>(socket);
}

rp_status load_call(const rp_afrds_socket* socket, const rp_afrds_call* given, rp_afrds_call& call)
{
    return socket != nullptr && given != nullptr ? load_sized(given, call) : RP_E_INVALID;
}

} // namespace

rp_status rp_afrds_host_create(const rp_afrds_options* options, rp_afrds_host** host)
{
    return host != nullptr ? Host::make(options, *host = nullptr) : RP_E_INVALID;
}

rp_status rp_afrds_host_destroy(rp_afrds_host* host)
{
    return host != nullptr ? static_cast<Host*>(host)->close() : RP_OK;
}

rp_status rp_afrds_open(rp_afrds_host* host, void* context, rp_afrds_socket** socket)
{
    if (host == nullptr || socket == nullptr)
        return RP_E_INVALID;
    auto& owner = *static_cast<Host*>(host);
    auto* file = create<File>(owner.loop(), owner, context);
    *socket = file;
    if (file == nullptr)
        return RP_E_NO_MEMORY;
    owner.add(*file);
    return RP_OK;
}

void rp_afrds_close(rp_afrds_socket* socket)
{
    if (socket != nullptr)
        file_of(socket).close();
}

rp_status rp_afrds_bind(rp_afrds_socket* socket, const rp_addr* local)
{
    return socket != nullptr && local != nullptr ? file_of(socket).bind(*local) : RP_E_INVALID;
}

rp_status rp_afrds_connect(rp_afrds_socket* socket, const rp_addr* peer)
{
    return socket != nullptr && peer != nullptr ? file_of(socket).connect(*peer) : RP_E_INVALID;
}

rp_status rp_afrds_query(rp_afrds_socket* socket, rp_afrds_info* info)
{
    return socket != nullptr ? store_sized(file_of(socket).describe(), info) : RP_E_INVALID;
}

rp_status rp_afrds_set_option(rp_afrds_socket* socket, int name, const void* value, size_t bytes)
{
    return socket != nullptr && value != nullptr ? file_of(socket).set_option(name, value, bytes) : RP_E_INVALID;
}

rp_status rp_afrds_set_type_of_service(rp_afrds_socket* socket, uint8_t type_of_service)
{
    return socket != nullptr ? file_of(socket).set_type_of_service(type_of_service) : RP_E_INVALID;
}

rp_status rp_afrds_cancel(rp_afrds_socket* socket, const rp_addr* peer)
{
    return socket != nullptr && peer != nullptr ? file_of(socket).cancel(*peer) : RP_E_INVALID;
}

rp_status rp_afrds_send(rp_afrds_socket* socket, const rp_afrds_call* call)
{
    rp_afrds_call loaded;
    RP_TRY(load_call(socket, call, loaded));
    return file_of(socket).send(loaded);
}

rp_status rp_afrds_receive(rp_afrds_socket* socket, rp_afrds_call* call)
{
    rp_afrds_call loaded;
    RP_TRY(load_call(socket, call, loaded));
    RP_TRY(call->size != 0 ? file_of(socket).receive(loaded) : RP_E_INVALID);
    return store_sized(loaded, call);
}

uint32_t rp_afrds_poll(rp_afrds_socket* socket)
{
    return socket != nullptr ? file_of(socket).poll() : 0;
}

void rp_afrds_resized(rp_afrds_socket* socket)
{
    if (socket != nullptr)
        file_of(socket).on_resized();
}

void rp_afrds_recall(rp_afrds_loan* loan)
{
    if (loan != nullptr)
        static_cast<Loan*>(loan)->recall();
}

rp_status rp_afrds_list(rp_afrds_host* host, int name, rp_afrds_range* table, uint32_t* row_bytes)
{
    if (host == nullptr || table == nullptr || row_bytes == nullptr)
        return RP_E_INVALID;
    return static_cast<Host*>(host)->list(name, *table, *row_bytes);
}
