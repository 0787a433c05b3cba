#include "lnet/config/typography.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <cstdint>

namespace ulnet::config {
namespace {

constexpr std::string_view no_break_space = "\u00a0", zero_width_space = "\u200b",
                           byte_order_mark = "\ufeff", en_dash = "\u2013";

// A straight quotation mark, and the curly ones that stand for it.
using QuoteFamily = std::array<std::string_view, 3>;
constexpr QuoteFamily quote_families[] = {{"\"", "\u201c", "\u201d"}, {"'", "\u2018", "\u2019"}};

bool is_ascii(std::string_view bytes) {
  return std::all_of(bytes.begin(), bytes.end(), [](unsigned char byte) { return byte < 0x80; });
}

std::string decoded(std::string_view bytes) {
  if (is_ascii(bytes)) return std::string{bytes};
  const bool utf16 = is_utf16(bytes);
  iconv_t converter = ::iconv_open("UTF-8", utf16 ? "UTF-16" : "UTF-8");
  if (converter == reinterpret_cast<iconv_t>(-1)) return std::string{bytes};
  std::string text(utf16 ? 2 * bytes.size() : bytes.size(), '?');
  char* in = const_cast<char*>(bytes.data());
  char* out = text.data();
  std::size_t in_left = bytes.size(), out_left = text.size();
  while (::iconv(converter, &in, &in_left, &out, &out_left) == SIZE_MAX && out_left > 0) {
    ++in, --in_left, ++out, --out_left;
  }
  ::iconv_close(converter);
  text.resize(text.size() - out_left);
  return text;
}

// The bytes of the family's mark that starts the text, or 0.
std::size_t mark_size(std::string_view text, const QuoteFamily& family) {
  for (const auto mark : family) {
    if (text.starts_with(mark)) return mark.size();
  }
  return 0;
}

// Where a quoted value that starts the text is closed: at a mark that also ends a word. After a
// straight mark, a curly one counts only if no straight one follows. An open quote runs to the end
// of its line.
std::size_t end_of_quoted(std::string_view text, const QuoteFamily& family, bool straight) {
  std::size_t first_curly = text.npos, at = 0;
  for (; at < text.size() && text[at] != '\n'; ++at) {
    if (text[at] == '\\') {
      const auto next = text.find_first_not_of(' ', at + 1);
      if (next != text.npos && text[next] == '\n') at = next;
      if (text.substr(at).starts_with("\\\"") || text.substr(at).starts_with("\\\\")) ++at;
      continue;
    }
    const auto size = mark_size(text.substr(at), family);
    const auto after = text.substr(at + size);
    const bool ends_word = after.empty() || after.starts_with(no_break_space) ||
                           std::string_view{" \t\n,:]})#\\"}.find(after[0]) != text.npos;
    if (size == 0 || !ends_word) continue;
    if (size == 1 || !straight) return at;
    first_curly = std::min(first_curly, at);
  }
  return std::min(first_curly, at);
}

// Moves a quoted value, if one starts `rest`, to the end of `plain`.
bool take_quoted(std::string_view& rest, std::string& plain) {
  for (const auto& family : quote_families) {
    const auto opening = mark_size(rest, family);
    if (opening == 0) continue;
    rest.remove_prefix(opening);
    const auto end = end_of_quoted(rest, family, opening == 1);
    const auto closing = mark_size(rest.substr(end), family);
    plain.append(family[0]).append(rest.substr(0, end)).append(closing != 0 ? family[0] : "");
    rest.remove_prefix(end + closing);
    return true;
  }
  return false;
}

}  // namespace

bool is_utf16(std::string_view bytes) {
  return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
}

std::string utf8_text(std::string_view bytes) {
  std::string text = decoded(bytes);
  if (text.find('\r') == text.npos) return text;
  boost::replace_all(text, "\r\n", "\n");
  std::replace(text.begin(), text.end(), '\r', '\n');
  return text;
}

std::string plain_text(std::string_view bytes) {
  std::string text = utf8_text(bytes);
  if (is_ascii(text)) return text;
  std::string plain;
  plain.reserve(text.size());
  std::string_view rest = text;
  const auto take = [&](std::string_view fancy, std::string_view replacement) {
    if (!rest.starts_with(fancy)) return false;
    rest.remove_prefix(fancy.size());
    plain += replacement;
    return true;
  };
  bool in_value = false, in_brackets = false;
  while (!rest.empty()) {
    const bool starts_word =
        plain.empty() || std::string_view{" \t\n=:,[{("}.find(plain.back()) != rest.npos;
    const bool dash_is_syntax = starts_word || !in_value || in_brackets;
    if ((starts_word && take_quoted(rest, plain)) || take(no_break_space, " ") ||
        take(zero_width_space, "") || take(byte_order_mark, "") ||
        (dash_is_syntax && take(en_dash, "-"))) {
      continue;
    }
    const char letter = rest[0];
    in_value = letter == ':' || letter == '=' || (in_value && letter != '\n');
    in_brackets = letter == '[' || (in_brackets && letter != ']' && letter != '\n');
    plain += letter;
    rest.remove_prefix(1);
  }
  return plain;
}

std::string plain_syntax(std::string_view text) {
  std::string plain{text};
  if (is_ascii(plain)) return plain;
  boost::replace_all(plain, no_break_space, " ");
  boost::replace_all(plain, zero_width_space, "");
  boost::replace_all(plain, en_dash, "-");
  return plain;
}

}  // namespace ulnet::config
