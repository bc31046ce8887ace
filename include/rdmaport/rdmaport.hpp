// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The whole API for C++11 and later in a process, with ownership and std::error_code. It wraps no call:
//
//   rdmaport::Owned<rp_loop> loop;
//   rdmaport::check(rp_loop_create(nullptr, rdmaport::out(loop)));
//
// An owner ends its object with the C call for it, in the context that the call demands. So declare a loop before what
// lives on it. Do not own what the library frees itself: an RPC server's connection, or what a closed parent took
// along.
#ifndef RDMAPORT_RDMAPORT_HPP
#define RDMAPORT_RDMAPORT_HPP

#include "rdmaport/afrds.h"
#include "rdmaport/datagram.h"
#include "rdmaport/dial.h"
#include "rdmaport/nfs.h"
#include "rdmaport/os.h"
#include "rdmaport/p9.h"
#include "rdmaport/posix.h"
#include "rdmaport/protocol.h"
#include "rdmaport/rds.h"
#include "rdmaport/sim.h"

#include <memory>
#include <string>
#include <system_error>

namespace rdmaport {

struct Release {
    void operator()(rp_loop* loop) const { report("rp_loop_destroy", rp_loop_destroy(loop)); }
    void operator()(rp_sim* sim) const { report("rp_sim_destroy", rp_sim_destroy(sim)); }
    void operator()(rp_workqueue* queue) const { report("rp_workqueue_destroy", rp_workqueue_destroy(queue)); }
    void operator()(rp_mutex* mutex) const { rp_mutex_destroy(mutex); }
    void operator()(rp_cond* cond) const { rp_cond_destroy(cond); }
    void operator()(rp_mem* mem) const { rp_mem_unmap(mem); }
    void operator()(const rp_buffer* buffer) const { rp_buffer_put(buffer); }
    void operator()(rp_srq* srq) const { rp_srq_destroy(srq); }
    void operator()(rp_cm_id* id) const { rp_cm_destroy(id); }
    void operator()(rp_dial* dial) const { rp_dial_close(dial); }
    void operator()(rp_listener* listener) const { rp_listener_close(listener); }
    void operator()(rp_rpc_conn* conn) const { rp_rpc_close(conn); }
    void operator()(rp_rpc_server* server) const { rp_rpc_server_close(server); }
    void operator()(rp_rpc_cache* cache) const { rp_rpc_cache_destroy(cache); }
    void operator()(rp_rds_node* node) const { rp_rds_node_destroy(node); }
    void operator()(rp_rds_socket* socket) const { rp_rds_close(socket); }
    void operator()(rp_rds_region* region) const { rp_rds_region_release(region); }
    void operator()(rp_p9_listener* listener) const { rp_p9_listener_close(listener); }
    void operator()(rp_p9_conn* conn) const { rp_p9_close(conn); }

private:
    // A destructor cannot return the refusal, and the object leaks.
    static void report(const char* call, rp_status status)
    {
        if (status != RP_OK)
            rp_log(RP_LOG_ERROR, (std::string{call} + " failed: " + rp_status_message(status)).c_str());
    }
};

template <class T>
using Owned = std::unique_ptr<T, Release>;

// Stands for a call's `T**` result. The owner has the object at the end of the full expression, unless the call failed.
template <class T>
class Out {
public:
    explicit Out(Owned<T>& owner) : owner_{owner} {}
    Out(Out&& other) noexcept : owner_{other.owner_} {}

    ~Out()
    {
        if (made_ != nullptr)
            owner_.reset(made_);
    }

    operator T**() && { return &made_; }

private:
    Owned<T>& owner_;
    T* made_ = nullptr;
};

template <class T>
Out<T> out(Owned<T>& owner)
{
    return Out<T>{owner};
}

// Visible, so that there is one category however many shared objects use it.
__attribute__((visibility("default"))) inline const std::error_category& category()
{
    static const struct Category : std::error_category {
        const char* name() const noexcept override { return "rdmaport"; }
        std::string message(int status) const override { return rp_status_message(static_cast<rp_status>(status)); }
    } instance{};
    return instance;
}

inline std::error_code error_code(rp_status status)
{
    return {status, category()};
}

#ifdef __cpp_exceptions
// Throws std::system_error. An exception must not leave a callback.
inline void check(rp_status status)
{
    if (status != RP_OK)
        throw std::system_error{error_code(status)};
}
#endif

} // namespace rdmaport

#endif
