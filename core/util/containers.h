// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Short names for Boost.Intrusive. An object joins a container by deriving from its hook; a tag tells two hooks apart.
#pragma once

#include <boost/intrusive/list.hpp>
#include <boost/intrusive/set.hpp>

namespace rp {

template <class Tag = void>
using ListHook = boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>>;

template <class T, class Tag = void>
using List = boost::intrusive::list<T, boost::intrusive::base_hook<ListHook<Tag>>>;

// For what moves with every message: the list keeps no size, and the hook cannot tell whether it is on one.
using LightHook = boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>>;

template <class T, class Hook = LightHook>
struct LightList
    : boost::intrusive::list<T, boost::intrusive::base_hook<Hook>, boost::intrusive::constant_time_size<false>> {
    // Boost's own also allows for a head that was never constructed.
    bool empty() const { return this->begin() == this->end(); }
};

// For an object on several lists: it leaves each when it is destroyed, or by its hook's `unlink`.
template <class Tag>
using AutoHook = boost::intrusive::list_base_hook<boost::intrusive::tag<Tag>,
                                                  boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class Tag = void>
using TreeHook = boost::intrusive::set_base_hook<boost::intrusive::tag<Tag>>;

template <auto member>
struct KeyOf;

template <class T, class Key, Key T::*member>
struct KeyOf<member> {
    using type = Key;
    const Key& operator()(const T& item) const { return item.*member; }
};

// Ordered by the data member `key`. Equal keys are allowed, and stay in the order of their insertion.
template <class T, auto key, class Tag = void>
using Tree = boost::intrusive::multiset<T, boost::intrusive::base_hook<TreeHook<Tag>>,
                                        boost::intrusive::key_of_value<KeyOf<key>>>;

// Null when the list is empty.
template <class Container>
auto* take_front(Container& list)
{
    auto* item = list.empty() ? nullptr : &list.front();
    if (item != nullptr)
        list.pop_front();
    return item;
}

template <class Container, class Key>
auto* find(Container& tree, const Key& key)
{
    const auto found = tree.find(key);
    return found != tree.end() ? &*found : nullptr;
}

template <class Container, class T>
void erase(Container& container, T& item)
{
    container.erase(container.iterator_to(item));
}

} // namespace rp
