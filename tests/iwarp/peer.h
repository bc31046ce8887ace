// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The two sides of a socket test: the library through its public API, and a plain TCP socket that follows a script.
#pragma once

#include "rdmaport/cm.h"
#include "tests/iwarp/script.h"

#include <deque>
#include <memory>
#include <string>

#include "tests/support/test_loop.h"

namespace script {

using rp::test::TestLoop;

// It turns the loop while it waits.
class Socket {
public:
    Socket(TestLoop& loop, int fd) : loop_{&loop}, fd_{fd} {}
    Socket(Socket&& other) noexcept;
    ~Socket() { close(); }

    // `buffer_bytes`, if not 0, is the size of its receive buffer.
    static Socket connect(TestLoop& loop, const rp_addr& peer, int buffer_bytes = 0);
    static Socket bind(TestLoop& loop, const char* local);
    static Socket listen(TestLoop& loop, const char* local);
    Socket accept();
    rp_addr address() const;
    int descriptor() const { return fd_; }

    void write(const Data& data);
    Data read(size_t count);
    Data read_mpa();
    Segment read_segment(bool with_crc = true);
    // Fails the test on a reset, unless that is allowed.
    Data read_to_end(bool allow_reset = false);
    bool has_input() const;
    void close();
    void reset();

private:
    // False at the end of input.
    bool read_some(Data& data, size_t limit, bool allow_reset);

    TestLoop* loop_;
    int fd_;
};

struct Work {
    rp_wr wr{};
    Data memory;
    bool done = false;
};

// One id, with what happened to it.
class End {
public:
    explicit End(TestLoop& loop, rp_cm_id* adopted = nullptr);
    End(const End&) = delete;
    ~End() { rp_cm_destroy(id); }

    rp_addr listen(const char* local);
    // The next connection request.
    std::unique_ptr<End> take_request();
    void connect(const rp_addr& peer, rp_cm_params params = {});
    void accept(rp_cm_params params = {});
    void await(rp_cm_event_type type);
    rp_status await_end();
    rp_cm_info info() const;

    Work& prepare(rp_op op, const Data& memory, uint32_t flags = 0, Window target = {});
    Work& post(rp_op op, const Data& memory, uint32_t flags = 0, Window target = {});
    rp_status finish(Work& work);
    Window expose(const Data& memory, uint32_t flags);

    rp_cm_id* id = nullptr;
    rp_cm_event last{};
    Data private_data;
    std::deque<std::unique_ptr<End>> requests;
    std::deque<Work> works;

private:
    static void on_event(void* context, const rp_cm_event* event);
    void record(const rp_cm_event& event);

    TestLoop& loop_;
    uint32_t seen_ = 0;
};

// A scripted initiator with CRC on, connected to the library with one receive posted.
struct Link {
    Link(TestLoop& loop, End& listener, const rp_addr& addr, uint32_t receive_bytes = target_bytes,
         int buffer_bytes = 0);
    ~Link();

    Socket socket;
    std::unique_ptr<End> end;
    Work* receive;
};

std::string explain(rp_loop* loop, rp_status status);
size_t open_descriptors();
// The library's end of a connection, found by the scripted end's address.
int descriptor_facing(const rp_addr& peer);

// Says that the test is skipped, if so.
bool is_emulated();

// Takes over the loop's clock and log, for the rest of its life. One loop at a time.
void instrument(rp_loop* loop);
// The loop stands still for that long, or goes on turning.
void skip_time(rp_loop* loop, uint64_t skipped_ns);
void pass_time(rp_loop* loop, uint64_t passed_ns);
int lines_logged(const std::string& part);

// A loop with a listener. The test fails if it leaves memory or a descriptor behind.
struct Served : Utest {
    void setup() override { instrument(loop); }

    void teardown() override
    {
        listener.reset();
        loop.finish();
        CHECK_EQUAL(descriptors, open_descriptors());
    }

    size_t descriptors = open_descriptors();
    TestLoop loop;
    std::unique_ptr<End> listener = std::make_unique<End>(loop);
    rp_addr addr = listener->listen("127.0.0.1");
};

} // namespace script
