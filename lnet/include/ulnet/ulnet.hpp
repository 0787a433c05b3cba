// All that an application needs of ulnet.
#pragma once

#include <ulnet/node.hpp>
