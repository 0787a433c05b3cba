#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <ulnet/result.hpp>

namespace ulnet::selftest {

inline constexpr std::size_t max_hosts = 4096;

// "oss[01-16],mds[1,3] 192.0.2.[2-20/2]@o2ib": each name once, in order. A number with a leading
// zero keeps its width.
Result<std::vector<std::string>> expand_hostlist(std::string_view list);

}  // namespace ulnet::selftest
