// Takes a request to the node, and prints what comes back.
#pragma once

#include "utils/cli/options.hpp"
#include "utils/ulnetctl/command_line.hpp"

namespace ulnet::ctl {

cli::ExitStatus run_request(admin::Request request, const Context& context);

}  // namespace ulnet::ctl
