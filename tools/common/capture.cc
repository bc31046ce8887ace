// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A file is not buffered, so it is whole at any moment, however the process ends. A FIFO has a Backlog.
#include "tools/common/capture.h"
#include "tools/common/backlog.h"
#include "tools/common/output.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <system_error>
#include <tuple>

namespace rp::cli {
namespace {

struct {
    std::string path;
    int fd = -1;
    off_t whole_bytes = 0;
    std::atomic<int> error = 0;
    void (*on_failure)() = nullptr;
    Backlog* backlog = nullptr;
    uint64_t dropped_packets = 0;
} pcap;

void write_to_pcap(const void* bytes, size_t count)
{
    for (size_t done = 0; done < count && pcap.error == 0;) {
        const ssize_t written = write(pcap.fd, static_cast<const char*>(bytes) + done, count - done);
        if (written >= 0) {
            done += written;
        } else if (errno != EINTR) {
            pcap.error = errno;
            std::ignore = ftruncate(pcap.fd, pcap.whole_bytes); // Wireshark complains of half a packet
            pcap.on_failure();
        }
    }
    pcap.whole_bytes += static_cast<off_t>(count);
}

// Each call brings one whole packet.
void append_to_pcap(void*, const void* bytes, size_t count)
{
    if (pcap.backlog == nullptr)
        write_to_pcap(bytes, count);
    else if (!pcap.backlog->add(bytes, count) && pcap.dropped_packets++ == 0)
        log_line("rdmaport: the capture's reader is too far behind, so packets are being left out");
}

// The lock keeps a second run from emptying the file of one that is still writing it.
void claim_pcap()
{
    struct stat file = {};
    fstat(pcap.fd, &file);
    if (!S_ISCHR(file.st_mode) && flock(pcap.fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        throw Failure{"pcap", "cannot write the capture '" + pcap.path + "': another process is writing it"};
    if (S_ISREG(file.st_mode) && ftruncate(pcap.fd, 0) != 0)
        pcap.error = errno;
    try {
        pcap.backlog = S_ISFIFO(file.st_mode) ? new Backlog{write_to_pcap} : nullptr;
    } catch (const std::system_error& error) {
        pcap.error = error.code().value();
    }
}

} // namespace

void capture_to(const std::string& path, rp_loop_options& options, void (*on_failure)())
{
    options.capture = append_to_pcap;
    if (pcap.fd >= 0)
        return;
    if (path == "-")
        throw usage_error("--pcap cannot share stdout with the results: give it a file, or a FIFO to watch live");
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    pcap.path = path;
    pcap.on_failure = on_failure;
    // It will hold the data that is carried, and memory keys.
    pcap.fd = open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (pcap.fd < 0)
        pcap.error = errno;
    else
        claim_pcap();
    check_capture();
}

void finish_capture(bool (*is_in_a_hurry)())
{
    if (pcap.backlog != nullptr)
        pcap.backlog->drain(is_in_a_hurry);
    if (pcap.dropped_packets != 0)
        log_line("rdmaport: packets left out of the capture: " + std::to_string(pcap.dropped_packets));
    check_capture();
}

void check_capture()
{
    if (pcap.error != 0)
        throw Failure{"pcap", "cannot write the capture '" + pcap.path + "': " + std::strerror(pcap.error)};
}

} // namespace rp::cli
