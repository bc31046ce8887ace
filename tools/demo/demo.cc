// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Carries a file to an echo server and back, over each protocol in turn. The two ends have a loop and a thread each,
// and share nothing but the connection. Only the blocks in flight are ever in memory.
#include "rdmaport/os.h"
#include "tools/common/command.h"
#include "tools/common/counters.h"
#include "tools/common/job.h"
#include "tools/common/parse.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <optional>

namespace rp::cli {
namespace {

constexpr uint32_t blocks_in_flight = 4;
constexpr uint32_t generated_block_bytes = 256 << 10; // every service carries this much at once
constexpr uint64_t generated_bytes = 64 << 20;

class File {
public:
    // Without O_NONBLOCK, opening a FIFO would wait for its writer.
    explicit File(const std::string& path) : path_{path}, fd_{open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)}
    {
        struct stat facts = {};
        if (fd_.number < 0 || fstat(fd_.number, &facts) != 0)
            throw failure(std::strerror(errno));
        if (S_ISDIR(facts.st_mode))
            throw failure(std::strerror(EISDIR));
        if (!S_ISREG(facts.st_mode))
            throw failure("it is a pipe or a device, and the demo reads its input several times; save it to a file");
        size_ = facts.st_size;
    }

    const std::string& path() const { return path_; }
    // Only a hint: the job reads to the end, which for a file in /proc is elsewhere.
    uint64_t size() const { return size_; }

    void check() const
    {
        if (error_ != 0)
            throw failure(std::strerror(error_));
    }

    static rp_status read(void* context, uint64_t offset, void* data, uint32_t* bytes)
    {
        auto& file = *static_cast<File*>(context);
        const uint32_t wanted = std::exchange(*bytes, 0);
        while (*bytes < wanted) {
            const ssize_t got = pread(file.fd_.number, static_cast<char*>(data) + *bytes, wanted - *bytes,
                                      static_cast<off_t>(offset + *bytes));
            if (got == 0)
                break;
            if (got < 0) {
                file.error_ = errno;
                return RP_E_CANCELED;
            }
            *bytes += got;
        }
        return RP_OK;
    }

private:
    struct Descriptor {
        explicit Descriptor(int opened) : number{opened} {}
        Descriptor(const Descriptor&) = delete;
        ~Descriptor() { close(number); }
        int number;
    };

    Failure failure(const char* cause) const { return {"file", "cannot read '" + path_ + "': " + cause}; }

    std::string path_;
    Descriptor fd_;
    uint64_t size_ = 0;
    int error_ = 0;
};

// One line on a terminal, rewritten in place and wiped at the end.
class Progress {
public:
    Progress(const char* protocol, uint64_t total_bytes) : protocol_{protocol}, total_bytes_{total_bytes} {}
    Progress(const Progress&) = delete;

    ~Progress()
    {
        if (on_terminal_)
            std::fprintf(stderr, "\r%*s\r", width_, "");
    }

    void show(uint64_t bytes)
    {
        if (!on_terminal_ || rp_clock_ns() < due_ns_)
            return;
        due_ns_ = rp_clock_ns() + 100 * RP_MILLISECOND;
        const uint64_t total = std::max({total_bytes_, bytes, uint64_t{1}});
        width_ = std::fprintf(stderr, "\r%-4s %3ju%%  %ju of %ju MiB", protocol_, uintmax_t{bytes * 100 / total},
                              uintmax_t{bytes >> 20}, uintmax_t{total >> 20});
    }

private:
    const char* protocol_;
    uint64_t total_bytes_;
    bool on_terminal_ = isatty(STDERR_FILENO) != 0;
    uint64_t due_ns_ = 0;
    int width_ = 0;
};

echo_job job_for(File* file)
{
    echo_job job{.bytes = generated_block_bytes,
                 .depth = blocks_in_flight,
                 .count = generated_bytes / generated_block_bytes,
                 .timeout_ns = 30 * RP_SECOND};
    if (file != nullptr) {
        job.bytes = ECHO_MAX_BYTES;
        job.read = File::read;
        job.read_context = file;
    }
    return job;
}

struct Trip {
    echo_result result;
    uint64_t time_ns;
    Record counters;
};

Trip carry(const Arguments& arguments, const echo_service* service, const std::vector<rp_addr>& addresses, File* file)
{
    const Loop loop{arguments};
    const Loop server_loop{arguments, Loop::TurnedBy::library};
    const EchoServer server{server_loop, service, addresses};
    echo_job job = job_for(file);
    job.service = service;
    job.peer = server.info().local;

    Progress progress{echo_service_name(service), file != nullptr ? file->size() : generated_bytes};
    const uint64_t started_ns = rp_clock_ns();
    const echo_result result = run_job(loop, job, [&](const echo_result& so_far) { progress.show(so_far.bytes); });
    if (file != nullptr)
        file->check();
    if (result.status == RP_OK)
        return {result, rp_clock_ns() - started_ns, counters_of({loop})};
    Failure failure = job_failure(loop, job, result);
    if (result.mismatch && file != nullptr)
        failure.message += "; was the file changed meanwhile?";
    throw failure;
}

void demo(const Arguments& arguments)
{
    const auto addresses = resolve(arguments.value("address", "127.0.0.1"), 0);
    std::optional<File> file;
    if (!arguments.words.empty())
        file.emplace(arguments.words[0] == "-" ? "/dev/stdin" : arguments.words[0]);

    std::error_code absent;
    if (file && std::filesystem::equivalent(file->path(), arguments.value("pcap", ""), absent))
        throw usage_error("--pcap would overwrite the file to be carried");

    Values results;
    while (const echo_service* service = echo_service_at(results.size())) {
        const auto [result, time_ns, counters] = carry(arguments, service, addresses, file ? &*file : nullptr);
        const double seconds = static_cast<double>(time_ns) / 1e9;
        const double mb_per_s = static_cast<double>(result.bytes) / 1e6 / seconds;
        if (!arguments.has("json"))
            print_line(format("%-3s via %s: %ju %s there and back in %s, %.1f MB/s, verified",
                              echo_service_name(service), result.provider, uintmax_t{result.bytes},
                              result.bytes == 1 ? "byte" : "bytes", format_time(time_ns).c_str(), mb_per_s));
        results.emplace_back(Record{{"protocol", echo_service_name(service)},
                                    {"provider", result.provider},
                                    {"bytes", result.bytes},
                                    {"seconds", seconds},
                                    {"mb_per_s", mb_per_s},
                                    {"verified", true},
                                    {"counters", counters}});
    }
    if (arguments.has("json"))
        report(arguments, {}, {{"file", file ? Value{arguments.words[0]} : Value{nullptr}}, {"results", results}});
}

constexpr Option demo_options[] = {
    {"address", "ADDR", "the local address of both ends, such as an RDMA device's (127.0.0.1)"},
};

} // namespace

const Command demo_command{
    "demo",       "[FILE]", "Carry FILE, or 64 MiB of generated data, over each protocol and verify it", 0, 1,
    demo_options, demo};

} // namespace rp::cli
