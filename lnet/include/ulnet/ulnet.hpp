// All that an application needs of ulnet.
#pragma once

#include <ulnet/admin.hpp>
#include <ulnet/node.hpp>
