// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Asks any 9P server for its dialect and msize. It sends nothing but Tversion, so it needs no user and touches no file.
#include "core/util/callbacks.h"
#include "echo/p9_wire.h"
#include "tools/common/job.h"
#include "tools/ping/ping.h"

#include <algorithm>
#include <optional>

namespace rp::cli {
namespace {

using namespace rp::echo;

// Richest first. A server may answer with a lesser one, but some only refuse.
constexpr std::string_view dialects[] = {"9P2000.L", "9P2000.u", "9P2000"};

class VersionProbe {
public:
    explicit VersionProbe(const Probe& probe) : probe_{probe} {}
    ~VersionProbe() { rp_p9_close(conn_); }

    void run()
    {
        const rp_p9_options options{
            .size = sizeof options, .msize = RP_P9_MAX_MSIZE, .depth = 2, .connect_timeout_ns = probe_.timeout_ns};
        deadline_.start(probe_.timeout_ns);
        check(rp_p9_connect(probe_.loop, &probe_.peer, &options, method<&VersionProbe::on_event>, this, &conn_));
        probe_.loop.run_until([&] { return outcome_ || interrupted(); });

        rp_p9_info info{.size = sizeof info};
        if (conn_ != nullptr)
            rp_p9_query(conn_, &info);
        const std::string provider = info.provider != nullptr ? info.provider : "";
        if (outcome_ != RP_OK)
            throw peer_failure(probe_.loop, {probe_.kind, probe_.peer, provider, probe_.timeout_ns, connected_},
                               outcome_.value_or(RP_E_CANCELED), problem_);
        report_ping(probe_, provider, "dialect " + dialect_ + ", msize " + std::to_string(info.msize),
                    {{"dialect", dialect_}, {"msize", info.msize}}, trips_);
    }

private:
    void on_event(const rp_p9_event* event)
    {
        connected_ = connected_ || event->type == RP_P9_CONNECTED;
        if (outcome_)
            return;
        if (event->type == RP_P9_CLOSED)
            end(event->status != RP_OK ? event->status : RP_E_CLOSED, event->problem);
        else if (event->type == RP_P9_MESSAGE)
            on_reply(*event);
        else
            ask();
    }

    void ask()
    {
        deadline_.start(probe_.timeout_ns);
        asked_ns_ = rp_now_ns(probe_.loop);
        check(P9Writer{Tversion, no_tag}.number(uint32_t{RP_P9_MAX_MSIZE}).text(dialects[offer_]).send(conn_));
    }

    void on_reply(const rp_p9_event& reply)
    {
        P9Reader in{reply};
        in.number<uint32_t>();
        const std::string_view dialect = in.text();
        if (reply.message_type != Rversion || !dialect.starts_with("9P")) {
            if (++offer_ == std::size(dialects))
                return end(RP_E_VERSION, "the server takes none of 9P2000.L, 9P2000.u and 9P2000");
            return ask();
        }
        trips_.add(rp_now_ns(probe_.loop) - asked_ns_);
        dialect_ = dialect.substr(0, 64);
        std::ranges::replace_if(
            dialect_, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
        if (trips_.count == probe_.count)
            end(RP_OK, nullptr);
        else
            ask();
    }

    // WRITABLE follows RP_E_AGAIN, and CLOSED follows RP_E_CLOSED.
    void check(rp_status status)
    {
        if (status != RP_OK && status != RP_E_AGAIN && status != RP_E_CLOSED)
            end(status, nullptr);
    }

    void expire() { end(RP_E_TIMEOUT, nullptr); }

    void end(rp_status status, const char* problem)
    {
        deadline_.stop();
        outcome_ = status;
        problem_ = problem;
    }

    const Probe& probe_;
    Timer deadline_{probe_.loop, method<&VersionProbe::expire>, this};
    rp_p9_conn* conn_ = nullptr;
    bool connected_ = false;
    size_t offer_ = 0;
    uint64_t asked_ns_ = 0;
    RoundTrips trips_;
    std::string dialect_;
    std::optional<rp_status> outcome_;
    const char* problem_ = nullptr;
};

} // namespace

void ping_9p(const Probe& probe)
{
    VersionProbe{probe}.run();
}

} // namespace rp::cli
