// SPDX-License-Identifier: MIT OR GPL-2.0-only
// list(9F), which the model uses too.
#include "illumos/os/illumos.h"
#include "tests/illumos/model/host.h"

static list_node_t* node_of(const list_t* list, void* object)
{
    return (list_node_t*)((char*)object + list->list_offset);
}

static void* object_of(const list_t* list, list_node_t* node)
{
    return node == &list->list_head ? NULL : (char*)node - list->list_offset;
}

void list_create(list_t* list, size_t object_bytes, size_t offset)
{
    list->list_offset = offset;
    list->list_head.list_next = list->list_head.list_prev = &list->list_head;
}

void list_destroy(list_t* list)
{
    if (!list_is_empty(list))
        host_abort("list_destroy of a list that is not empty");
}

void list_insert_tail(list_t* list, void* object)
{
    list_node_t *node = node_of(list, object), *last = list->list_head.list_prev;
    if (list_link_active(node))
        host_abort("list_insert_tail of an object that is on a list");
    *node = (list_node_t){.list_next = &list->list_head, .list_prev = last};
    last->list_next = list->list_head.list_prev = node;
}

void list_remove(list_t* list, void* object)
{
    list_node_t* node = node_of(list, object);
    node->list_next->list_prev = node->list_prev;
    node->list_prev->list_next = node->list_next;
    *node = (list_node_t){0};
}

void* list_remove_head(list_t* list)
{
    void* first = list_head(list);
    if (first != NULL)
        list_remove(list, first);
    return first;
}

void* list_head(list_t* list)
{
    return object_of(list, list->list_head.list_next);
}

void* list_next(list_t* list, void* object)
{
    return object_of(list, node_of(list, object)->list_next);
}

int list_is_empty(list_t* list)
{
    return list_head(list) == NULL;
}

int list_link_active(list_node_t* node)
{
    return node->list_next != NULL;
}
