// All that an application needs of ulnet.
#pragma once

#include <ulnet/admin.hpp>
#include <ulnet/coroutine.hpp>
#include <ulnet/node.hpp>
#include <ulnet/rpc.hpp>
