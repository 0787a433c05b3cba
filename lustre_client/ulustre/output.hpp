// Messages, and writing to local files.
#pragma once

#include "lustre_client/wire/structs.hpp"

namespace ulnet::lustre {

// With control characters as \xNN, so that a file's name cannot forge a line or drive a terminal.
std::string printable(std::string_view text);

// One line on the standard error, from any thread.
void say(std::string_view text);
// A line that the next one replaces, if the standard error is a terminal.
void show_progress(std::string_view text);

// At the file's position.
Result<void> write_all(int fd, ByteView bytes);

}  // namespace ulnet::lustre
