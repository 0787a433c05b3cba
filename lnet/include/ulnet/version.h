// The release that these headers belong to. The build takes its version from here.
#pragma once

#define ULNET_VERSION_MAJOR 0
#define ULNET_VERSION_MINOR 2
#define ULNET_VERSION_PATCH 0
