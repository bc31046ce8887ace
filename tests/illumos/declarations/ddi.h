// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Stands in for illumos's kernel headers where there is no illumos-gate: only the names that the module and the model
// use. Layouts and values are our own, so code compiled with these runs on the model and nowhere else.
#ifndef RDMAPORT_DECLARATIONS_DDI_H
#define RDMAPORT_DECLARATIONS_DDI_H

#define NULL ((void*)0)
#define offsetof(type, member) __builtin_offsetof(type, member)
#define bool _Bool
#define true 1
#define false 0

typedef __UINT8_TYPE__ uint8_t, uchar_t;
typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t, uint_t;
typedef __UINT64_TYPE__ uint64_t;
typedef __INT32_TYPE__ int32_t;
typedef __INT64_TYPE__ int64_t;
typedef __UINTPTR_TYPE__ uintptr_t;
typedef __SIZE_TYPE__ size_t;
typedef unsigned long long u_longlong_t;
typedef long long hrtime_t;
typedef long clock_t;
typedef short pri_t;
typedef int zoneid_t;
typedef enum { B_FALSE, B_TRUE } boolean_t;
typedef struct dev_info dev_info_t;

enum { GLOBAL_ZONEID };
enum { EPERM = 1, EINTR = 4, EIO, EAGAIN = 11, ENOMEM, EACCES, EBUSY = 16, ENODEV = 19, EINVAL = 22, ECANCELED = 47 };
enum { EPROTO = 71, EBADMSG = 77, EMSGSIZE = 97, EPROTONOSUPPORT = 120, EOPNOTSUPP = 122, EADDRINUSE = 125 };
enum { EADDRNOTAVAIL = 126, ECONNABORTED = 130, ECONNRESET, ENOBUFS, ENOTCONN = 134, ETIMEDOUT = 145, ECONNREFUSED };
enum { EHOSTUNREACH = 148 };

void bzero(void*, size_t);
void bcopy(const void*, void*, size_t);
int bcmp(const void*, const void*, size_t);
void* memset(void*, int, size_t);
void* memchr(const void*, int, size_t);
int strcmp(const char*, const char*);
int strncmp(const char*, const char*, size_t);
size_t snprintf(char*, size_t, const char*, ...) __attribute__((format(printf, 3, 4)));
size_t vsnprintf(char*, size_t, const char*, __builtin_va_list);
uint16_t htons(uint16_t);
uint16_t ntohs(uint16_t);
uint64_t htonll(uint64_t);

enum { CE_NOTE = 1, CE_WARN };
void cmn_err(int, const char*, ...) __attribute__((format(printf, 2, 3)));
void panic(const char*, ...) __attribute__((noreturn, format(printf, 1, 2)));

uint32_t atomic_add_32_nv(volatile uint32_t*, int32_t);
uint32_t atomic_inc_32_nv(volatile uint32_t*);
uint32_t atomic_dec_32_nv(volatile uint32_t*);

enum { KM_SLEEP, KM_NOSLEEP };
void* kmem_zalloc(size_t, int);
void kmem_free(void*, size_t);

typedef struct kmem_cache kmem_cache_t;
struct vmem;
kmem_cache_t* kmem_cache_create(char*, size_t, size_t, int (*)(void*, void*, int), void (*)(void*, void*),
                                void (*)(void*), void*, struct vmem*, int);
void kmem_cache_destroy(kmem_cache_t*);
void* kmem_cache_alloc(kmem_cache_t*, int);
void kmem_cache_free(kmem_cache_t*, void*);

unsigned long ptob(unsigned long);

struct buf {
    union {
        char* b_addr;
    } b_un;
    size_t b_bcount;
};
void bioinit(struct buf*);
void biofini(struct buf*);
void bp_mapin(struct buf*);

struct iovec {
    char* iov_base;
    size_t iov_len;
};
struct uio {
    struct iovec* uio_iov;
    int uio_iovcnt;
    enum { UIO_USERSPACE, UIO_SYSSPACE } uio_segflg;
    long uio_resid;
};
struct msgb {
    struct msgb* b_cont;
    unsigned char *b_rptr, *b_wptr;
};

hrtime_t gethrtime(void);
clock_t drv_usectohz(clock_t);
void delay(clock_t);
int random_get_pseudo_bytes(uint8_t*, size_t);

typedef int processorid_t;
typedef struct cpu {
    processorid_t cpu_id;
} cpu_t;
struct _kthread {
    char* t_stkbase;
    cpu_t* t_cpu;
};
struct _kthread* threadp(void);
#define curthread threadp()
struct cpu* curcpup(void);
#define CPU curcpup()
enum { CMS_USER, CMS_SYSTEM, CMS_IDLE, NCMSTATES };
void get_cpu_mstate(struct cpu*, hrtime_t*);

int servicing_interrupt(void);
cpu_t* cpu_get(processorid_t);
int cpu_is_active(cpu_t*);
void thread_affinity_set(struct _kthread*, int);
void thread_affinity_clear(struct _kthread*);

// As small as the real ones, which the model must fit into.
typedef struct {
    void* word;
} kmutex_t;
typedef struct {
    uint16_t word;
} kcondvar_t;
typedef enum { MUTEX_DRIVER } kmutex_type_t;
typedef enum { CV_DRIVER } kcv_type_t;

extern kmutex_t cpu_lock;

void mutex_init(kmutex_t*, char*, kmutex_type_t, void*);
void mutex_destroy(kmutex_t*);
void mutex_enter(kmutex_t*);
int mutex_tryenter(kmutex_t*);
void mutex_exit(kmutex_t*);
void cv_init(kcondvar_t*, char*, kcv_type_t, void*);
void cv_destroy(kcondvar_t*);
void cv_wait(kcondvar_t*, kmutex_t*);
clock_t cv_timedwait_hires(kcondvar_t*, kmutex_t*, hrtime_t, hrtime_t, int);
int cv_timedwait_sig_hrtime(kcondvar_t*, kmutex_t*, hrtime_t);
void cv_signal(kcondvar_t*);
void cv_broadcast(kcondvar_t*);

typedef struct {
    void* word;
} krwlock_t;
typedef enum { RW_DRIVER } krw_type_t;
typedef enum { RW_WRITER, RW_READER } krw_t;
void rw_init(krwlock_t*, char*, krw_type_t, void*);
void rw_destroy(krwlock_t*);
void rw_enter(krwlock_t*, krw_t);
void rw_exit(krwlock_t*);

typedef struct ddi_taskq ddi_taskq_t;
enum { TASKQ_DEFAULTPRI = -1, DDI_FAILURE = -1, DDI_SUCCESS = 0, DDI_SLEEP = 0, DDI_NOSLEEP = 1 };
ddi_taskq_t* ddi_taskq_create(dev_info_t*, const char*, int, pri_t, uint_t);
int ddi_taskq_dispatch(ddi_taskq_t*, void (*)(void*), void*, uint_t);
void ddi_taskq_wait(ddi_taskq_t*);
void ddi_taskq_destroy(ddi_taskq_t*);

typedef struct periodic* ddi_periodic_t;
enum { DDI_IPL_1 = 1 };
ddi_periodic_t ddi_periodic_add(void (*)(void*), void*, hrtime_t, int);
void ddi_periodic_delete(ddi_periodic_t);

typedef struct list_node {
    struct list_node *list_next, *list_prev;
} list_node_t;
typedef struct {
    size_t list_offset;
    list_node_t list_head;
} list_t;

void list_create(list_t*, size_t, size_t);
void list_destroy(list_t*);
void list_insert_tail(list_t*, void*);
void list_remove(list_t*, void*);
void* list_remove_head(list_t*);
void* list_head(list_t*);
void* list_next(list_t*, void*);
int list_is_empty(list_t*);
int list_link_active(list_node_t*);

enum { KSTAT_READ, KSTAT_WRITE, KSTAT_TYPE_NAMED, KSTAT_DATA_UINT64, KSTAT_STRLEN = 31 };
typedef struct kstat {
    void *ks_data, *ks_private;
    uint_t ks_ndata;
    int (*ks_update)(struct kstat*, int);
} kstat_t;
typedef struct {
    char name[KSTAT_STRLEN];
    union {
        uint64_t ui64;
    } value;
} kstat_named_t;

kstat_t* kstat_create(const char*, int, const char*, const char*, uchar_t, uint_t, uchar_t);
void kstat_named_init(kstat_named_t*, const char*, uchar_t);
void kstat_install(kstat_t*);
void kstat_delete(kstat_t*);

enum { MODREV_1 = 1 };
struct modinfo;
struct mod_ops {
    int unused;
};
struct modlmisc {
    struct mod_ops* misc_modops;
    char* misc_linkinfo;
};
struct modlinkage {
    int ml_rev;
    void* ml_linkage[2];
};
extern struct mod_ops mod_miscops;

int mod_install(struct modlinkage*);
int mod_remove(struct modlinkage*);
int mod_info(struct modlinkage*, struct modinfo*);

enum { AF_UNSPEC, AF_INET = 2, AF_INET6 = 26, IPPROTO_TCP = 6, IPPROTO_UDP = 17 };
typedef uint16_t in_port_t;
typedef uint32_t ipaddr_t;
typedef struct {
    uint32_t words[4];
} in6_addr_t;
struct sockaddr {
    uint16_t sa_family;
};
struct sockaddr_in {
    uint16_t sin_family;
    in_port_t sin_port;
    ipaddr_t sin_addr;
};
struct sockaddr_in6 {
    uint16_t sin6_family;
    in_port_t sin6_port;
    in6_addr_t sin6_addr;
    uint32_t sin6_scope_id;
};
struct sockaddr_storage {
    uint64_t words[16];
};
typedef struct ip_stack ip_stack_t;
typedef struct {
    ip_stack_t* netstack_ip;
} netstack_t;
typedef enum { IPVL_UNICAST_UP, IPVL_UNICAST_DOWN, IPVL_BAD } ip_laddr_t;

netstack_t* netstack_find_by_zoneid(zoneid_t);
void netstack_rele(netstack_t*);
ip_laddr_t ip_laddr_verify_v4(ipaddr_t, zoneid_t, ip_stack_t*, boolean_t);
ip_laddr_t ip_laddr_verify_v6(const in6_addr_t*, zoneid_t, ip_stack_t*, boolean_t, uint_t);

#endif
