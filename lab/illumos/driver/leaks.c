// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Finds what an unloaded module left allocated, from the stacks that kmem_flags=0xf records for each buffer.
#include "lab/illumos/driver/driver.h"

#include <sys/kmem_impl.h>
#include <sys/vmem_impl.h>

// A buffer is the module's if its code is among the last FRAMES callers. That takes in what it had the DDI or IBTF make
// for it, such as a task queue, and leaves out what those allocate for themselves further down.
enum { SHOWN = 8, FRAMES = 6, ARENA_FRAMES = FRAMES + 3 };

struct leak {
    const char* cache;
    size_t bytes;
    unsigned depth; // up to the module's frame
    pc_t stack[ARENA_FRAMES];
};

struct code {
    uintptr_t start;
    size_t bytes;
};

// A copy of a module's symbols, which outlives it.
struct symbols {
    char* space;
    size_t bytes;
    const Sym* table;
    unsigned count;
    const char* names;
};

// Nothing can be printed under the allocator's locks, so the first leaks are noted here.
struct search {
    struct code module;
    struct code cm_message; // the CM keeps a connection's messages until its time-wait ends
    struct code cm_queue;   // and a record of each port that it has used, until the HCA detaches
    struct code rpc_plugin; // kernel RPC keeps a plugin's entry for good
    unsigned found;
    struct leak shown[SHOWN];
};

static boolean_t contains(struct code code, pc_t address)
{
    return address - code.start < code.bytes;
}

static void consider(struct search* search, const char* cache, size_t bytes, const pc_t* stack, unsigned depth)
{
    for (unsigned frame = 0; frame < depth; ++frame) {
        if (contains(search->cm_message, stack[frame]) || contains(search->cm_queue, stack[frame]) ||
            contains(search->rpc_plugin, stack[frame]))
            return;
        if (!contains(search->module, stack[frame]))
            continue;
        if (search->found < SHOWN) {
            struct leak* leak = &search->shown[search->found];
            *leak = (struct leak){.cache = cache, .bytes = bytes, .depth = frame};
            bcopy(stack, leak->stack, (frame + 1) * sizeof *stack);
        }
        ++search->found;
        return;
    }
}

// The kernel keeps spent callouts, task queues' entries and the latest log messages on lists of its own. Threads swap
// turnstiles. TCP holds a socket's credentials until the connection's time-wait ends.
static boolean_t is_kept_by_kernel(const char* name)
{
    return strstr(name, "callout_") == name || strstr(name, "streams_") == name || strstr(name, "turnstile_") == name ||
           strstr(name, "taskq_ent_") == name || strcmp(name, "cred_cache") == 0;
}

static void search_cache(struct search* search, kmem_cache_t* cache)
{
    const int needed = KMF_AUDIT | KMF_HASH | KMF_REDZONE;
    if ((cache->cache_flags & needed) != needed || is_kept_by_kernel(cache->cache_name))
        return;
    mutex_enter(&cache->cache_lock);
    for (size_t bucket = 0; bucket <= cache->cache_hash_mask; ++bucket) {
        for (kmem_bufctl_t* each = cache->cache_hash_table[bucket]; each != NULL; each = each->bc_next) {
            // The table also has the free buffers that wait in magazines.
            if ((KMEM_BUFTAG(cache, each->bc_addr)->bt_bxstat ^ (intptr_t)each) != KMEM_BUFTAG_ALLOC)
                continue;
            const kmem_bufctl_audit_t* audit = (kmem_bufctl_audit_t*)each;
            consider(search, cache->cache_name, cache->cache_bufsize, audit->bc_stack, MIN(audit->bc_depth, FRAMES));
        }
    }
    mutex_exit(&cache->cache_lock);
}

static void search_arena(struct search* search, vmem_t* arena)
{
    mutex_enter(&arena->vm_lock);
    for (const vmem_seg_t* each = arena->vm_seg0.vs_anext; each != &arena->vm_seg0; each = each->vs_anext) {
        if (each->vs_type == VMEM_ALLOC)
            consider(search, arena->vm_name, VS_SIZE(each), each->vs_stack, MIN(each->vs_depth, ARENA_FRAMES));
    }
    mutex_exit(&arena->vm_lock);
}

static struct symbols copy_symbols(const struct module* module)
{
    char* space = kmem_alloc(module->symsize, KM_SLEEP);
    bcopy(module->symspace, space, module->symsize);
    return (struct symbols){space, module->symsize, (Sym*)(space + (module->symtbl - module->symspace)), module->nsyms,
                            space + (module->strings - module->symspace)};
}

static const char* function_at(const struct symbols* symbols, pc_t address, ulong_t* offset)
{
    for (const Sym* each = symbols->table; each < symbols->table + symbols->count; ++each) {
        if (ELF64_ST_TYPE(each->st_info) == STT_FUNC && address - each->st_value < each->st_size) {
            *offset = address - each->st_value;
            return symbols->names + each->st_name;
        }
    }
    return NULL;
}

static void show(const struct symbols* symbols, const struct leak* leak)
{
    lab_say("%lu bytes of %s, from", leak->bytes, leak->cache);
    for (unsigned frame = 0; frame <= leak->depth; ++frame) {
        ulong_t offset = 0;
        const char* name = frame < leak->depth ? kobj_getsymname(leak->stack[frame], &offset)
                                               : function_at(symbols, leak->stack[frame], &offset);
        lab_say("    %s+0x%lx", name != NULL ? name : "?", offset);
    }
}

static void* private_symbol(char* name)
{
    const uintptr_t address = kobj_getsymvalue(name, 1);
    if (address == 0)
        panic("lab: this kernel has no %s", name);
    return (void*)address;
}

// Empty if that module is not loaded.
static struct code function_in(char* folder, char* module, char* name)
{
    const struct modctl* entry = mod_find_by_filename(folder, module);
    int bytes = 0;
    const uintptr_t start = entry != NULL && entry->mod_loaded ? kobj_getelfsym(name, entry->mod_mp, &bytes) : 0;
    return (struct code){start, bytes};
}

static unsigned find_leaks(struct code module, const struct symbols* symbols)
{
    static struct search search; // too large for the stack, and steps run one at a time
    search = (struct search){.module = module,
                             .cm_message = function_in("misc", "ibcm", "ibcm_alloc_out_msg"),
                             .cm_queue = function_in("misc", "ibcm", "ibcm_find_qp"),
                             .rpc_plugin = function_in("strmod", "rpcmod", "rdma_register_mod")};
    kmutex_t* lock = private_symbol("kmem_cache_lock");
    list_t* caches = private_symbol("kmem_caches");
    mutex_enter(lock);
    for (kmem_cache_t* cache = list_head(caches); cache != NULL; cache = list_next(caches, cache))
        search_cache(&search, cache);
    mutex_exit(lock);
    search_arena(&search, *(vmem_t**)private_symbol("kmem_oversize_arena"));
    for (unsigned index = 0; index < MIN(search.found, SHOWN); ++index)
        show(symbols, &search.shown[index]);
    if (search.found > SHOWN)
        lab_say("and %u more, which are not shown", search.found - SHOWN);
    return search.found;
}

static int unload(const struct modctl* entry, const struct symbols* symbols)
{
    const struct code text = {(uintptr_t)entry->mod_text, entry->mod_text_size};
    LAB_TRY(modunload(entry->mod_id));
    if (entry->mod_loaded)
        return EBUSY;
    const unsigned leaks = find_leaks(text, symbols);
    if (leaks != 0)
        lab_say("%s leaked %u buffers", entry->mod_modname, leaks);
    return leaks == 0 ? 0 : ENOTEMPTY;
}

int lab_unload_and_find_leaks(const struct modctl* entry)
{
    const struct symbols symbols = copy_symbols(entry->mod_mp);
    const int error = unload(entry, &symbols);
    kmem_free(symbols.space, symbols.bytes);
    return error;
}
