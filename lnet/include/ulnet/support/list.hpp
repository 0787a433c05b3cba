#pragma once

#include <boost/intrusive/list.hpp>

namespace ulnet {

// A doubly linked list that an item can leave by itself, through hook.unlink().
using ListHook =
    boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <class T, ListHook T::*Hook>
using List = boost::intrusive::list<T, boost::intrusive::member_hook<T, ListHook, Hook>,
                                    boost::intrusive::constant_time_size<false>>;

}  // namespace ulnet
