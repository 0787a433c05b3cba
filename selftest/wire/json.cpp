#include "selftest/wire/json.hpp"

#include <algorithm>

namespace ulnet::selftest::json {

std::string valid_utf8(const std::string& text) {
  const auto is_wide = [](char letter) { return static_cast<unsigned char>(letter) >= 0x80; };
  if (std::none_of(text.begin(), text.end(), is_wide)) return text;
  boost::system::error_code error;
  boost::json::parse(boost::json::serialize(boost::json::string{text}), error);
  std::string valid = text;
  if (error) std::replace_if(valid.begin(), valid.end(), is_wide, '?');
  return valid;
}

}  // namespace ulnet::selftest::json
