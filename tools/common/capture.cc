// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Nothing is buffered, so the file is whole at any moment, however the process ends.
#include "tools/common/capture.h"
#include "tools/common/output.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <tuple>

namespace rp::cli {
namespace {

struct {
    std::string path;
    int fd = -1;
    off_t whole_bytes = 0;
    std::atomic<int> error = 0;
    void (*on_failure)() = nullptr;
} pcap;

void append_to_pcap(void*, const void* bytes, size_t count)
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
    pcap.fd = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (pcap.fd < 0)
        pcap.error = errno;
    check_capture();
}

void check_capture()
{
    if (pcap.error != 0)
        throw Failure{"pcap", "cannot write the capture '" + pcap.path + "': " + std::strerror(pcap.error)};
}

} // namespace rp::cli
