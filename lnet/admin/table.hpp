#pragma once

#include <boost/json/array.hpp>
#include <string>

namespace ulnet::admin {

// The rows are objects with the same keys, which become the headings.
std::string as_table(const boost::json::array& rows);

}  // namespace ulnet::admin
