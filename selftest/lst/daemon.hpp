#pragma once

#include <ulnet/support/unique_fd.hpp>

#include "selftest/lst/session.hpp"

namespace ulnet::selftest {

// In place of a key: the sender may end the session, whoever made it.
inline constexpr std::string_view force_key = "force";

// Serves commands until the session is ended, is left alone for its timeout, or a signal comes.
void run_console(UniqueFd listener, SessionTerms terms);

}  // namespace ulnet::selftest
