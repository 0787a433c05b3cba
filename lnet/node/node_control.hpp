#pragma once

#include <ulnet/control/control.hpp>

namespace ulnet::core {

// Returns what administers the node.
std::shared_ptr<control::Control> make_control(Node& node);

}  // namespace ulnet::core
