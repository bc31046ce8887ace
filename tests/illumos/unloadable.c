// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What check-module must refuse. kmem_slab_create is in the gate, but static; ibt_attach is in a module not named.
extern void kmem_slab_create(void), ibt_attach(void), kmem_free(void);
_Thread_local int calls;

__attribute__((weak)) void unloadable(void)
{
    ++calls;
    kmem_slab_create();
    ibt_attach();
    kmem_free();
}
