// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A fork in the middle of a transfer, which must then still end well for the parent.
#include "rdmaport/cm.h"
#include "rdmaport/os.h"
#include "rdmaport/p9.h"
#include "rdmaport/rds.h"
#include "rdmaport/rpc.h"

#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/test_loop.h"

using namespace rp::test;

namespace {

int exit_code_of(const std::function<int()>& child)
{
    const pid_t pid = fork();
    if (pid == 0)
        _exit(child());
    int status = 0;
    CHECK(pid > 0 && waitpid(pid, &status, 0) == pid && WIFEXITED(status));
    return WEXITSTATUS(status);
}

// Which a new program finds open.
int inherited_descriptors()
{
    const char* count = "set -- /proc/$$/fd/*; exit $#";
    return exit_code_of([&] { return execl("/bin/sh", "sh", "-c", count, nullptr) * 0; });
}

template <class... Unused>
void ignore_event(Unused...)
{
}

struct MidTransfer : Utest {
    void setup() override
    {
        const auto on_request = [](void* self, rp_rpc_request* held) {
            static_cast<MidTransfer*>(self)->request = held;
        };
        const rp_rpc_options options{.size = sizeof options, .context = this, .on_request = on_request};
        rp_rpc_server_info info{.size = sizeof info};
        CHECK_OK(rp_rpc_listen(loop, &loopback, &options, &server));
        CHECK_OK(rp_rpc_server_query(server, &info));
        server_addr = info.local;
        CHECK_OK(rp_rpc_connect(loop, &server_addr, nullptr, &client));
        CHECK_OK(rp_rpc_send(client, &call));
        loop.run_until([&] { return loop.counter("wr_receives") != 0; });
    }

    void teardown() override
    {
        loop.run_until([&] { return request != nullptr; });
        CHECK_EQUAL(sizeof head + item.size(), request->bytes);
        MEMCMP_EQUAL(item.data(), static_cast<const uint8_t*>(request->call) + sizeof head, item.size());
        const uint8_t words[8] = {0, 0, 0, 7, 0, 0, 0, 1};
        const rp_rpc_message reply{.head = words, .head_bytes = sizeof words};
        CHECK_OK(rp_rpc_reply(request, &reply));
        loop.run_until([&] { return is_done; });
        CHECK_OK(call.status);
        rp_rpc_close(client);
        rp_rpc_server_close(server);
        loop.finish();
    }

    const int descriptors_before = inherited_descriptors();
    TestLoop loop;
    const rp_addr loopback = address("127.0.0.1");
    rp_addr server_addr{};
    rp_rpc_server* server = nullptr;
    rp_rpc_conn* client = nullptr;
    rp_rpc_request* request = nullptr;
    const uint8_t head[12] = {0, 0, 0, 7, 0, 0, 0, 0, 0, 0x30, 0, 0};
    const std::vector<uint8_t> item = random_bytes(0x300000, 1);
    bool is_done = false;
    rp_rpc_call call{.done = [](rp_rpc_call* done) { *static_cast<bool*>(done->context) = true; },
                     .context = &is_done,
                     .message = {.head = head, .item = item.data(), .head_bytes = sizeof head, .item_bytes = 0x300000}};
};

} // namespace

TEST_GROUP_BASE(Fork, MidTransfer){};

TEST(Fork, AProgramInheritsNoDescriptor)
{
    CHECK(descriptors_before != 0);
    CHECK_EQUAL(descriptors_before, inherited_descriptors());
}

TEST(Fork, AChildIsRefusedTheOldHandlesAndMayMakeItsOwn)
{
    TestLoop background{RP_LOOP_BACKGROUND};
    rp_workqueue* queue = nullptr;
    rp_cm_id* id = nullptr;
    rp_p9_conn* session = nullptr;
    rp_rds_node* node = nullptr;
    rp_rds_socket* socket = nullptr;
    const rp_rds_node_options node_options{.size = sizeof node_options, .local = loopback};
    CHECK_OK(rp_workqueue_create(background, &queue));
    CHECK_OK(rp_cm_create(loop, ignore_event, nullptr, &id));
    CHECK_OK(rp_p9_connect(loop, &server_addr, nullptr, ignore_event, nullptr, &session));
    CHECK_OK(rp_rds_node_create(loop, &node_options, &node));
    CHECK_OK(rp_rds_open(node, nullptr, &socket));

    // The child's exit code is the number of the first call that went wrong.
    CHECK_EQUAL(0, exit_code_of([&] {
                    rp_rpc_call another = {.done = call.done, .message = call.message};
                    const rp_rds_message datagram{.size = sizeof datagram, .port = 4000, .node = server_addr};
                    rp_wr send{.done = ignore_event, .op = RP_OP_SEND};
                    rp_rpc_conn* conn = nullptr;
                    int number = 0;
                    for (const rp_status status :
                         {rp_loop_run(loop, RP_FOREVER),
                          rp_loop_call(
                              background, [](void*) { return RP_OK; }, nullptr),
                          rp_cm_bind(id, &loopback), rp_cm_resolve_addr(id, &server_addr, 0), rp_post(id, &send),
                          rp_rpc_send(client, &another), rp_rpc_connect(loop, &server_addr, nullptr, &conn),
                          rp_p9_send(session, head, sizeof head, nullptr, 0), rp_rds_send(socket, &datagram),
                          rp_rds_drain_wait(socket, RP_FOREVER), rp_workqueue_flush(queue), rp_workqueue_destroy(queue),
                          rp_loop_destroy(background), rp_loop_destroy(loop)}) {
                        if (++number; status != RP_E_FORKED)
                            return number;
                    }
                    rp_rpc_close(client); // as an exit handler might
                    const rp_loop_options options{.size = sizeof options, .provider = "iwarp"};
                    rp_loop* own = nullptr;
                    const bool works = rp_loop_create(&options, &own) == RP_OK && rp_loop_run(own, 0) == RP_OK &&
                                       rp_loop_destroy(own) == RP_OK;
                    return works && rp_loop_descriptor(loop) == -1 ? 0 : 99;
                }));
    STRCMP_CONTAINS("after fork", rp_status_message(RP_E_FORKED));

    rp_rds_node_destroy(node);
    rp_p9_close(session);
    rp_cm_destroy(id);
    CHECK_OK(rp_workqueue_destroy(queue));
    background.finish();
}
