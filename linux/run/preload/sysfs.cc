// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/preload/sysfs.h"

#include "linux/run/cm/cm.h"
#include "linux/run/context.h"
#include "linux/run/descriptors.h"
#include "linux/run/device.h"
#include "linux/run/gids.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstring>
#include <map>

namespace rp::run {
namespace {

constexpr std::string_view roots[] = {"/sys/class/infiniband", "/sys/class/infiniband_verbs",
                                      "/sys/class/infiniband_mad", "/sys/class/misc/rdma_cm", "/dev/infiniband"};

// As the kernel numbers them.
constexpr unsigned uverbs_major = 231, uverbs_minor = 192, misc_major = 10, cm_minor = 58;

struct Entry {
    mode_t mode;
    std::string content; // a file that has none cannot be read, as the type of an unused GID
    dev_t device_number;
};

class Tree {
public:
    Tree();
    bool is_current() const { return gids_ == gid_table().size() && has_device_ != is_device_removed(); }

    std::map<std::string, Entry> entries;

private:
    void add(const std::string& path, Entry entry);
    void add_file(const std::string& path, const std::string& line)
    {
        add(path, {S_IFREG | 0444, line.empty() ? line : line + '\n'});
    }
    void add_device();

    size_t gids_ = gid_table().size();
    bool has_device_ = !is_device_removed();
};

// Groups of four digits, with colons between them.
std::string in_groups(ConstBytes bytes)
{
    std::string text;
    for (size_t at = 0; at < bytes.size(); at += 2) {
        char group[8];
        std::snprintf(group, sizeof group, "%s%02x%02x", at != 0 ? ":" : "", bytes[at], bytes[at + 1]);
        text += group;
    }
    return text;
}

Tree::Tree()
{
    add("/sys/class/infiniband", {S_IFDIR | 0555});
    add_file("/sys/class/infiniband_verbs/abi_version", std::to_string(IB_USER_VERBS_ABI_VERSION));
    add_file("/sys/class/misc/rdma_cm/abi_version", "4");
    add("/dev/infiniband/rdma_cm", {S_IFCHR | 0666, {}, makedev(misc_major, cm_minor)});
    if (has_device_)
        add_device();
}

// With the folders above it.
void Tree::add(const std::string& path, Entry entry)
{
    entries.emplace(path, std::move(entry));
    for (size_t end = path.rfind('/'); end != 0; end = path.rfind('/', end - 1))
        entries.emplace(path.substr(0, end), Entry{S_IFDIR | 0555});
}

void Tree::add_device()
{
    add("/dev/infiniband/uverbs0", {S_IFCHR | 0666, {}, makedev(uverbs_major, uverbs_minor)});
    const std::string verbs = "/sys/class/infiniband_verbs/uverbs0/";
    add_file(verbs + "abi_version", "2");
    add_file(verbs + "dev", std::to_string(uverbs_major) + ':' + std::to_string(uverbs_minor));
    add_file(verbs + "ibdev", device_name);

    const std::string top = std::string{"/sys/class/infiniband/"} + device_name + '/';
    const uint64_t guid = htobe64(node_guid);
    for (const char* name : {"node_guid", "sys_image_guid"})
        add_file(top + name, in_groups({reinterpret_cast<const uint8_t*>(&guid), sizeof guid}));
    add_file(top + "node_type", "1: CA");
    add_file(top + "node_desc", "rdmaport run");
    add_file(top + "device/modalias", "rdma_device:Nrxe0"); // binds the rxe provider, whatever the device's name
    add(top + "device/net/lo", {S_IFDIR | 0555});

    const std::string port = top + "ports/1/";
    add_file(port + "state", "4: ACTIVE");
    add_file(port + "phys_state", "5: LinkUp");
    add_file(port + "link_layer", "Ethernet");
    add_file(port + "rate", "100 Gb/sec (4X EDR)");
    add_file(port + "pkeys/0", "0xffff");
    for (size_t index = 0; index < gid_table_length; ++index) {
        const GidEntry entry = index < gids_ ? gid_table()[index] : GidEntry{};
        add_file(port + "gids/" += std::to_string(index), in_groups(entry.gid));
        add_file(port + "gid_attrs/types/" += std::to_string(index), index < gids_ ? "RoCE v2" : "");
        add_file(port + "gid_attrs/ndevs/" += std::to_string(index), entry.interface);
    }
}

const std::map<std::string, Entry>& entries()
{
    static Tree* tree;
    if (tree == nullptr || !tree->is_current())
        delete std::exchange(tree, new Tree);
    return tree->entries;
}

const Entry* find_entry(const std::string& path)
{
    const auto found = entries().find(path);
    return found != entries().end() ? &found->second : nullptr;
}

// Never 0, which would mean that an entry has been deleted.
ino_t inode_of(const std::string& path)
{
    return std::hash<std::string>{}(path) % INT32_MAX + 1;
}

int open_text(const std::string& content, int& fd)
{
    if (content.empty())
        return EINVAL;
    fd = memfd_create("rdmaport-sysfs", MFD_CLOEXEC);
    if (fd < 0)
        return errno;
    take_role(fd);
    return pwrite(fd, content.data(), content.size(), 0) > 0 ? 0 : errno;
}

// It needs a real directory behind it, and this one nobody can change.
int open_directory(const std::string& path, int& fd)
{
    fd = ::open("/proc/self/fdinfo", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        fd = ::open("/sys", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return fd >= 0 ? give_role(fd, Role::directory, std::make_shared<Directory>(path)) : errno;
}

int open_device(dev_t number, int flags, int& fd)
{
    SHM_TRY(Device::open());
    SHM_TRY(device().start_progress_thread());
    std::shared_ptr<File> file;
    if (major(number) == uverbs_major) {
        fd = fcntl(device().arena.descriptor(), F_DUPFD_CLOEXEC, 0);
        if (fd < 0)
            return errno;
        file = std::make_shared<Context>();
    } else {
        std::shared_ptr<EventFile> events = make_cm_file();
        SHM_TRY(events->open(fd));
        fcntl(fd, F_SETFL, flags & O_NONBLOCK);
        file = std::move(events);
    }
    file->device_number = number;
    return give_role(fd, Role::file, std::move(file));
}

} // namespace

bool may_be_ours(int directory_fd, const char* path)
{
    if (path == nullptr)
        return false;
    if (*path != '/')
        return role_of(directory_fd) == Role::directory;
    return (std::strstr(path, "/sys/") != nullptr || std::strstr(path, "/dev/") != nullptr) &&
           (std::strstr(path, "/infiniband") != nullptr || std::strstr(path, "/rdma_cm") != nullptr);
}

Path::Path(int directory_fd, const char* path)
{
    if (*path != '/' && role_of(directory_fd) == Role::directory)
        text_ = static_cast<Directory*>(peek_file(directory_fd))->path;
    for (std::string_view rest = path; !rest.empty();) {
        const std::string_view name = rest.substr(0, rest.find('/'));
        rest.remove_prefix(std::min(name.size() + 1, rest.size()));
        if (name == "..")
            text_.resize(text_.empty() ? 0 : text_.rfind('/'));
        else if (!name.empty() && name != ".")
            (text_ += '/') += name;
    }
}

bool Path::is_ours() const
{
    return std::ranges::any_of(roots, [&](std::string_view root) {
        return text_.starts_with(root) && (text_.size() == root.size() || text_[root.size()] == '/');
    });
}

int Path::stat(struct stat& status) const
{
    const Entry* entry = find_entry(text_);
    if (entry == nullptr)
        return ENOENT;
    status = {};
    status.st_ino = inode_of(text_);
    status.st_mode = entry->mode;
    status.st_nlink = 1;
    status.st_rdev = entry->device_number;
    status.st_size = static_cast<off_t>(entry->content.size());
    status.st_blksize = 4096;
    return 0;
}

int Path::access(int mode) const
{
    const Entry* entry = find_entry(text_);
    return entry == nullptr ? ENOENT : (mode & ~entry->mode & S_IRWXO) != 0 ? EACCES : 0;
}

int Path::open(int flags, int& fd) const
{
    SHM_TRY(access((flags & O_ACCMODE) == O_RDONLY ? R_OK : W_OK));
    const Entry entry = *find_entry(text_);
    if ((flags & O_DIRECTORY) != 0 && !S_ISDIR(entry.mode))
        return ENOTDIR;
    fd = -1;
    const int error = S_ISDIR(entry.mode)   ? open_directory(text_, fd)
                      : S_ISREG(entry.mode) ? open_text(entry.content, fd)
                                            : open_device(entry.device_number, flags, fd);
    if (error != 0 && fd >= 0)
        close_file(fd);
    // A device's file would mean nothing to another program.
    else if (error == 0 && (flags & O_CLOEXEC) == 0 && S_ISREG(entry.mode))
        fcntl(fd, F_SETFD, 0);
    return error;
}

dirent* Directory::next()
{
    const std::string prefix = path + '/';
    const auto& all = entries();
    for (auto at = all.upper_bound(prefix + last_); at != all.end() && at->first.starts_with(prefix); ++at) {
        if (at->first.find('/', prefix.size()) != std::string::npos)
            continue;
        last_ = at->first.substr(prefix.size());
        entry_ = {.d_ino = inode_of(at->first),
                  .d_reclen = sizeof entry_,
                  .d_type = static_cast<uint8_t>(IFTODT(at->second.mode))};
        last_.copy(entry_.d_name, sizeof entry_.d_name - 1);
        return &entry_;
    }
    return nullptr;
}

} // namespace rp::run
