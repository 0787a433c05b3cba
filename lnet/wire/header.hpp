#pragma once

#include <ulnet/lnd/header_codec.hpp>
