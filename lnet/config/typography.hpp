// What a file picks up on its way through an editor, a manual, a wiki or a mail.
#pragma once

#include <string>
#include <string_view>

namespace ulnet::config {

bool is_utf16(std::string_view bytes);

// UTF-8 with plain line ends. A byte that does not decode becomes '?'.
std::string utf8_text(std::string_view bytes);

// The same, with plain spaces, dashes and quotes where those are syntax. A quoted value is the
// user's own text, such as a path, and stays as it is; so does a dash or an apostrophe in the
// middle of any value.
std::string plain_text(std::string_view bytes);

// Plain spaces and dashes throughout, for a value that is all syntax, such as that of `routes=`.
std::string plain_syntax(std::string_view text);

}  // namespace ulnet::config
