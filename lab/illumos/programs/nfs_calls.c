// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The system calls of mount, share, nfsd and programs that use files, for NFS over RDMA. There is one mount.
//
//   mount 3 ADDRESS HANDLE | mount 4 ADDRESS PATH   hard and interruptible. HANDLE is hexadecimal, from mountd
//   umount [force]
//   write | verify FILE BYTES FIRST [direct]        FILE holds the start of `seq -f %031.0f FIRST inf`
//   starved FILE BYTES FIRST                        both, directly, while allocations that cannot sleep fail
//   list FOLDER
//   keep_reading FILE                               directly, in the background
//   share                                           gives everybody EXPORT, and starts the server's threads
//   listen                                          for NFS 3 and 4.0, in the background
//   interrupt                                       SIGINT, for the latest keep_reading or listen
#include "lab/illumos/programs/program.h"

#include <sys/dirent.h>
#include <sys/filio.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/tiuser.h>

#include <netinet/in.h>

// These keep out headers that only a built gate has.
#define _RPCB_PROT_H_RPCGEN
#define _NFS4_H
#include <rpc/rpc.h>

#include <nfs/nfs.h>

#include <nfs/export.h>
#include <nfs/mount.h>
#include <nfs/nfssys.h>

#define MOUNT SCRATCH "/mnt"
#define EXPORT SCRATCH "/export"
#define PID_FILE SCRATCH "/pid"

enum { LINE = 32, MAX_BYTES = 2 << 20, SERVER_THREADS = 3, READ_BYTES = 8192, READ_PAUSE_MS = 200 };

static char expected[MAX_BYTES], found[MAX_BYTES + 1];

// The kernel has the only declaration of this.
struct transport {
    unsigned semantics;
    const char *family, *protocol;
    dev_t device;
    unsigned unused[8];
};

static int hex_digit(char digit)
{
    return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

static int mount_share(const char* version, const char* address, char* root)
{
    static const char family[128] = "inet", protocol[128] = "tcp";
    static struct {
        int bytes;
        char data[NFS3_FHSIZE];
    } handle;
    const boolean_t is_v3 = same(version, "3");
    for (const char* at = root; is_v3 && at[0] != '\0' && handle.bytes < NFS3_FHSIZE; at += 2)
        handle.data[handle.bytes++] = (char)(hex_digit(at[0]) << 4 | hex_digit(at[1]));

    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = __builtin_bswap16(NFS_PORT)};
    server.sin_addr.s_addr = ipv4_address(address);
    struct netbuf name = {sizeof server, sizeof server, (char*)&server};
    struct transport tcp = {.semantics = NC_TPI_COTS_ORD, .family = family, .protocol = protocol};
    const struct nfs_args arguments = {
        .addr = &name,
        .knconf = (struct knetconfig*)&tcp,
        .hostname = "server",
        .fh = is_v3 ? (char*)&handle : root,
        .flags = NFSMNT_KNCONF | NFSMNT_HOSTNAME | NFSMNT_INT | NFSMNT_LLOCK | NFSMNT_DORDMA,
    };
    (void)CALL(mkdir, (long)MOUNT, 0755);
    TRY(mount, (long)"server:/", (long)MOUNT, MS_DATA, (long)(is_v3 ? "nfs3" : "nfs4"), (long)&arguments,
        sizeof arguments);
    return 0;
}

static long open_file(const char* name, int flags, boolean_t is_direct)
{
    TRY(chdir, (long)MOUNT);
    const long file = TRY(open, (long)name, flags, 0644);
    if (is_direct)
        TRY(ioctl, file, _FIODIRECTIO, DIRECTIO_ON);
    return file;
}

static void fill(long first_line, long bytes)
{
    for (long at = 0; at < bytes; at += LINE) {
        memset(&expected[at], '0', LINE);
        char* digit = &expected[at + LINE - 1];
        *digit = '\n';
        for (long value = first_line + at / LINE; value != 0; value /= 10)
            *--digit = (char)('0' + value % 10);
    }
}

// Reading goes to an odd address, so that a direct read's memory starts within a page.
static int move_file(boolean_t is_write, const char* name, long bytes, long first_line, boolean_t is_direct)
{
    if (bytes > MAX_BYTES)
        return E2BIG;
    const long file = open_file(name, is_write ? O_WRONLY | O_CREAT | O_TRUNC : O_RDONLY, is_direct);
    fill(first_line, bytes);
    if ((is_write ? TRY(write, file, (long)expected, bytes) : TRY(read, file, (long)found + 1, bytes)) != bytes)
        return EIO;
    for (long at = 0; !is_write && at < bytes; ++at) {
        if (found[at + 1] != expected[at]) {
            say("byte % differs", at);
            return EILSEQ;
        }
    }
    if (!is_write && TRY(read, file, (long)found, 1) != 0)
        return EFBIG;
    TRY(close, file);
    return 0;
}

// The log loses lines meanwhile, so the scenario could not do this by steps of its own.
static int move_starved(const char* name, long bytes, long first_line)
{
    STEP("set kmem_mtbf 151");
    int error = move_file(B_TRUE, name, bytes, first_line, B_TRUE);
    if (error == 0)
        error = move_file(B_FALSE, name, bytes, first_line, B_TRUE);
    STEP("set kmem_mtbf 0");
    return error;
}

static int list(const char* name)
{
    static _Alignas(8) char entries[32768];
    const long folder = open_file(name, O_RDONLY, B_FALSE);
    long count = 0;
    for (long bytes; (bytes = TRY(getdents, folder, (long)entries, sizeof entries)) != 0;) {
        for (long at = 0; at < bytes; at += ((const struct dirent*)&entries[at])->d_reclen)
            count += ((const struct dirent*)&entries[at])->d_name[0] != '.';
    }
    say("% names", count);
    return 0;
}

static void remember(long pid)
{
    TRY(write, TRY(open, (long)PID_FILE, O_WRONLY | O_CREAT, 0644), (long)&pid, sizeof pid);
}

static int interrupt(void)
{
    long pid = 0;
    TRY(read, TRY(open, (long)PID_FILE, O_RDONLY), (long)&pid, sizeof pid);
    TRY(kill, pid, SIGINT);
    return 0;
}

// The reader stays behind, with a parent who says how it has ended: 130 for SIGINT, or else a read's errno.
static int keep_reading(const char* name)
{
    const long file = open_file(name, O_RDONLY, B_TRUE);
    if (succeeded(fork_process(), "fork") != 0)
        return 0;
    const long reader = succeeded(fork_process(), "fork");
    while (reader == 0) { // NOLINT(bugprone-infinite-loop): until a signal or an error ends the child
        TRY(pread, file, (long)found, READ_BYTES, 0);
        sleep_ms(READ_PAUSE_MS);
    }
    remember(reader);
    say("a reader has ended with %", await_process(reader));
    return 0;
}

static void export_folder(void)
{
    struct secinfo security = {.s_secinfo = {.sc_name = "sys", .sc_nfsnum = AUTH_SYS, .sc_rpcnum = AUTH_SYS},
                               .s_flags = M_RW};
    struct exportdata export = {.ex_version = EX_CURRENT_VERSION,
                                .ex_path = EXPORT,
                                .ex_pathlen = sizeof EXPORT - 1,
                                .ex_seccnt = 1,
                                .ex_secinfo = &security};
    const struct exportfs_args arguments = {EXPORT, &export};
    (void)CALL(mkdir, (long)EXPORT, 0777);
    TRY(nfssys, EXPORTFS, (long)&arguments);
}

// Each of nfsd's threads is a process here. The one that makes them, when the kernel asks, stays behind.
static int share(void)
{
    static const int pool_id = NFS_SVCPOOL_ID;
    const struct svcpool_args pool = {.id = NFS_SVCPOOL_ID, .maxthreads = SERVER_THREADS};
    TRY(nfssys, SVCPOOL_CREATE, (long)&pool);
    export_folder();
    if (succeeded(fork_process(), "fork") != 0)
        return 0;
    do
        TRY(nfssys, SVCPOOL_WAIT, (long)&pool_id);
    while (succeeded(fork_process(), "fork") != 0);
    return (int)TRY(nfssys, SVCPOOL_RUN, (long)&pool_id);
}

static int listen_for_calls(void)
{
    const struct rdma_svc_args service = {
        .poolid = NFS_SVCPOOL_ID, .nfs_versmin = NFS_VERS_3, .nfs_versmax = NFS_VERS_4};
    const long listener = succeeded(fork_process(), "fork");
    if (listener == 0)
        return (int)TRY(nfssys, RDMA_SVC_INIT, (long)&service);
    remember(listener);
    return 0;
}

int main(int argc, char** argv)
{
    const char* command = argc > 1 ? argv[1] : "";
    if (same(command, "mount") && argc == 5)
        return mount_share(argv[2], argv[3], argv[4]);
    if (same(command, "umount"))
        return (int)TRY(umount2, (long)MOUNT, argc > 2 ? MS_FORCE : 0);
    if ((same(command, "write") || same(command, "verify")) && argc >= 5)
        return move_file(same(command, "write"), argv[2], number(argv[3]), number(argv[4]), argc > 5);
    if (same(command, "starved") && argc == 5)
        return move_starved(argv[2], number(argv[3]), number(argv[4]));
    if (same(command, "list") && argc == 3)
        return list(argv[2]);
    if (same(command, "keep_reading") && argc == 3)
        return keep_reading(argv[2]);
    if (same(command, "share"))
        return share();
    if (same(command, "listen"))
        return listen_for_calls();
    return same(command, "interrupt") ? interrupt() : EINVAL;
}
