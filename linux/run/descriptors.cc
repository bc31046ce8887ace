// SPDX-License-Identifier: MIT OR GPL-2.0-only
#include "linux/run/descriptors.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <unordered_map>

namespace rp::run {
namespace {

using Files = std::unordered_map<int, std::shared_ptr<File>>;

constexpr unsigned max_descriptors = 1 << 20;

std::atomic<Role> roles[max_descriptors];
std::atomic<int> roles_end;
Files* files; // never destroyed, since the program's own destructors may still close some

} // namespace

Role role_of(int fd)
{
    return static_cast<unsigned>(fd) < max_descriptors ? roles[fd].load(std::memory_order_relaxed) : Role::none;
}

int end_of_roles()
{
    return roles_end;
}

int give_role(int fd, Role role, std::shared_ptr<File> file)
{
    if (static_cast<unsigned>(fd) >= max_descriptors)
        return EMFILE;
    take_role(fd);
    if (files == nullptr)
        files = new Files;
    if (file != nullptr)
        (*files)[fd] = std::move(file);
    roles_end = std::max(roles_end.load(), fd + 1);
    roles[fd] = role;
    return 0;
}

void take_role(int fd)
{
    if (role_of(fd) == Role::none)
        return;
    roles[fd] = Role::none;
    // Out of the table first: a file's end closes descriptors too.
    [[maybe_unused]] const auto last = files->extract(fd);
}

std::shared_ptr<File> file_of(int fd)
{
    return peek_file(fd) != nullptr ? files->find(fd)->second : nullptr;
}

File* peek_file(int fd)
{
    const Role role = role_of(fd);
    return role == Role::file || role == Role::directory ? files->find(fd)->second.get() : nullptr;
}

void close_file(int fd)
{
    take_role(fd);
    close(fd);
}

// Copies of the node's sockets would hold the parent's names, and hide its death from its peers.
void disown_descriptors()
{
    // The parent's files stay behind in its table, since their ends would speak to its peers through shared memory.
    Files* of_parent = std::exchange(files, new Files);
    for (int fd = 0; fd < roles_end; ++fd) {
        if (role_of(fd) == Role::kept)
            close_file(fd);
        else if (role_of(fd) == Role::directory)
            files->insert(of_parent->extract(fd));
        else if (role_of(fd) != Role::none) {
            roles[fd] = Role::inherited;
            (*files)[fd] = (*of_parent)[fd];
        }
    }
}

std::shared_ptr<File> inherited_file(int fd)
{
    return role_of(fd) == Role::inherited ? files->find(fd)->second : nullptr;
}

int replace_inherited(const File& of_parent, int source, const std::shared_ptr<File>& heir)
{
    for (int fd = 0; fd < roles_end; ++fd) {
        if (inherited_file(fd).get() != &of_parent)
            continue;
        const int status = fcntl(fd, F_GETFL);
        if (dup3(source, fd, (fcntl(fd, F_GETFD) & FD_CLOEXEC) != 0 ? O_CLOEXEC : 0) < 0)
            return errno;
        fcntl(fd, F_SETFL, status);
        SHM_TRY(give_role(fd, Role::file, heir));
    }
    return 0;
}

} // namespace rp::run
