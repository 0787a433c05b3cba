#include "lnet/config/file_text.hpp"

#include <algorithm>
#include <boost/algorithm/string/erase.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <boost/nowide/utf/utf.hpp>

#include <ulnet/support/format.hpp>

#include "lnet/config/limits.hpp"

namespace ulnet::config {
namespace {

// What word processors, wikis and PDF manuals put in place of ASCII.
constexpr struct TypographicMark {
  std::string_view bytes, name, cure;
} typographic_marks[] = {
    {"\u201c", "a curly quote (\u201c)", "type \" in its place"},
    {"\u201d", "a curly quote (\u201d)", "type \" in its place"},
    {"\u2018", "a curly quote (\u2018)", "type ' in its place"},
    {"\u2019", "a curly quote (\u2019)", "type ' in its place"},
    {"\u2013", "a long dash (\u2013)", "type - in its place"},
    {"\u2014", "a long dash (\u2014)", "type - in its place"},
    {"\u00a0", "a no-break space (U+00A0)", "type a space in its place"},
    {"\u200b", "a zero-width space (U+200B)", "delete it"},
};

// Comments and quoted values, such as a key's path, are the user's own text.
Result<void> check_typography(std::string_view name, std::size_t first_line,
                              std::string_view text) {
  char open = 0;  // The quote or '#' that is in force.
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at], before = at == 0 ? '\n' : text[at - 1];
    if (letter == '\n' ? before != '\\' : open != '#' && letter == open && before != '\\') {
      open = 0;
    } else if (open == 0 && (letter == '"' || letter == '\'' || letter == '#')) {
      open = letter;
    } else if (open == 0 && (letter & 0x80) != 0) {
      for (const auto& mark : typographic_marks) {
        if (!text.substr(at).starts_with(mark.bytes)) continue;
        return fail(Errc::invalid_argument,
                    "{}:{}: the line has {}; {}, or if it is part of a path, put the path in "
                    "straight quotes",
                    name, first_line + std::count(text.begin(), text.begin() + at, '\n'), mark.name,
                    mark.cure);
      }
    }
  }
  return {};
}

}  // namespace

std::string valid_utf8(std::string_view bytes) {
  namespace utf = boost::nowide::utf;
  std::string text;
  // The library's own conversion drops the byte after a bad one, which may be a line's end.
  for (const auto* next = bytes.begin(); next != bytes.end();) {
    const auto* const first = next;
    const bool valid = utf::is_valid_codepoint(utf::utf_traits<char>::decode(next, bytes.end()));
    text += valid ? std::string_view{first, next} : "\ufffd";
    if (!valid) next = first + 1;
  }
  return text;
}

Result<std::string> text_of(const ConfigFile& file, std::size_t first_line) {
  if (file.text.size() > max_file_bytes) return file_too_large(file.name);
  if (file.text.find('\0') != std::string::npos) {
    return fail(Errc::invalid_argument,
                "{}: it has NUL bytes, as UTF-16 and binary files do; save it as UTF-8", file.name);
  }
  std::string text = valid_utf8(file.text);
  boost::erase_all(text, "\ufeff");
  boost::replace_all(text, "\r\n", "\n");
  std::replace(text.begin(), text.end(), '\r', '\n');
  if (const auto plain = check_typography(file.name, first_line, text); !plain)
    return plain.error();
  return text;
}

std::string typography_advice(std::string_view words) {
  for (const auto& mark : typographic_marks) {
    if (words.find(mark.bytes) != words.npos) return fmt::format("; it has {}", mark.name);
  }
  return {};
}

Error file_too_large(std::string_view name) {
  return fail(Errc::too_large, "{}: larger than the limit of {} MiB", name, max_file_bytes >> 20);
}

}  // namespace ulnet::config
