// Turns the bytes of a file into the text that the readers take.
#pragma once

#include <string>
#include <string_view>

#include <ulnet/admin.hpp>

namespace ulnet::config {

// Bytes that are not UTF-8 become U+FFFD.
std::string valid_utf8(std::string_view bytes);

// UTF-8 with plain line ends and no byte-order mark. Fails for a file that is too large or binary,
// and for a typographic mark outside comments and straight quotes.
Result<std::string> text_of(const ConfigFile& file, std::size_t first_line = 1);

// For the end of an error that quotes the user's words: "; it has a curly quote ...", or nothing.
std::string typography_advice(std::string_view words);

Error file_too_large(std::string_view name);

}  // namespace ulnet::config
