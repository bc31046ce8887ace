// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What rdma-core makes hard about who owns an id, and for how long.
#include <cstdlib>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/verbs/ends.h"

using namespace rp::test;

TEST_GROUP(lifetime){};

TEST(lifetime, a_request_outlives_the_loop_that_received_it)
{
    TestLoop first{open_loop()};
    TestLoop second{open_loop()};
    End listener{first};
    End client{second};
    client.resolve(second, listener.listen(lab_address()));
    CHECK_OK(rp_cm_connect(client.id, &usual_params));
    second.run_until([&] { return rp_loop_run(first, 0) == RP_OK && !listener.offered.empty(); });

    End server;
    CHECK_OK(rp_cm_hand_over(listener.offered.front(), second, End::on_event, &server));
    listener.close();
    first.finish();
    server.await(second, RP_CM_CONNECT_REQUEST);
    CHECK_OK(rp_cm_accept(server.id, &usual_params));
    client.await(second, RP_CM_ESTABLISHED);
    client.close();
    server.await(second, RP_CM_DISCONNECTED);
    server.close();
    second.finish();
}

// If closing waited for the answer, it would hold up the worker that has to give that answer, until siw's own timeout
// had ended the handshake; so the accept below would fail.
TEST(lifetime, abandoning_a_connect_does_not_wait_for_the_peer)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    const rp_addr local = listener.listen(lab_address());
    End patient{loop}, patient_request, hasty{loop}, hasty_request;
    for (auto [client, request] : {std::pair{&patient, &patient_request}, std::pair{&hasty, &hasty_request}}) {
        client->resolve(loop, local);
        CHECK_OK(rp_cm_connect(client->id, &usual_params));
        request->take_request(loop, listener);
    }
    rp_cm_disconnect(hasty.id);
    hasty.await(loop, RP_CM_DISCONNECTED);
    CHECK_OK(rp_cm_accept(patient_request.id, &usual_params));
    patient.await(loop, RP_CM_ESTABLISHED);

    CHECK_OK(rp_cm_accept(hasty_request.id, &usual_params));
    loop.run_until([&] { return hasty_request.is_over; });
    for (End* end : {&patient, &patient_request, &hasty, &hasty_request, &listener})
        end->close();
    loop.finish();
}

TEST(lifetime, a_child_program_inherits_no_descriptor)
{
    TestLoop loop{open_loop()};
    End listener{loop};
    Connection connection{loop, listener, listener.listen(lab_address())};
    LONGS_EQUAL(0, std::system("links=$(ls -l /proc/$PPID/fd) && echo \"$links\" | grep -q infiniband"));
    LONGS_EQUAL(0, std::system("! ls -l /proc/$$/fd | grep -e infiniband -e anon_inode"));
    connection.close();
    listener.close();
    loop.finish();
}

// The server forks a child that never calls exec, and dies.
TEST(lifetime, a_forked_child_keeps_no_port_of_its_parent)
{
    rp_addr local = lab_address();
    local.port = 7177;
    int lifeline[2];
    LONGS_EQUAL(0, pipe(lifeline));
    const pid_t server = fork();
    if (server == 0) {
        close(lifeline[1]);
        End listener{open_loop()};
        listener.listen(local);
        int started[2];
        char ignored = 0;
        if (pipe(started) != 0)
            _exit(1);
        const bool is_child = fork() == 0;
        close(started[1]);
        _exit(static_cast<int>(read(is_child ? lifeline[0] : started[0], &ignored, 1)));
    }
    int outcome = -1;
    waitpid(server, &outcome, 0);
    LONGS_EQUAL(0, outcome);

    TestLoop loop{open_loop()};
    End successor{loop};
    successor.listen(local);
    close(lifeline[0]);
    close(lifeline[1]);
    successor.close();
    loop.finish();
}
