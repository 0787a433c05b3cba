#include "lnet/config/words.hpp"

#include <algorithm>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>

namespace ulnet::config {
namespace {

// Insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::vector<std::size_t>> cost(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

}  // namespace

std::string_view trim(std::string_view text) {
  const auto first = text.find_first_not_of(blanks);
  if (first == text.npos) return text.substr(text.size());
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> pieces;
  std::size_t start = 0;
  int depth = 0;
  for (std::size_t i = 0; i <= text.size(); ++i) {
    if (i == text.size() || (depth == 0 && separators.find(text[i]) != separators.npos)) {
      const auto piece = trim(text.substr(start, i - start));
      if (!piece.empty()) pieces.push_back(piece);
      start = i + 1;
    } else if (text[i] == '[' || text[i] == '(') {
      ++depth;
    } else if ((text[i] == ']' || text[i] == ')') && depth > 0) {
      --depth;
    }
  }
  return pieces;
}

bool is_one_of(std::string_view word, std::string_view list) {
  if (word.empty() || word.find(' ') != word.npos) return false;
  for (auto at = list.find(word); at != list.npos; at = list.find(word, at + 1)) {
    const auto end = at + word.size();
    if ((at == 0 || list[at - 1] == ' ') && (end == list.size() || list[end] == ' ')) return true;
  }
  return false;
}

std::string key_form(std::string_view key) {
  std::string form;
  for (const char letter : to_lower(trim(key))) {
    if (letter != ' ' && letter != '-' && letter != '_') {
      form += letter;
    } else if (!form.ends_with('_')) {
      form += '_';
    }
  }
  return form;
}

std::string suggestion(std::string_view word, const std::vector<std::string_view>& known) {
  constexpr std::size_t longest_key = 64;
  if (word.empty() || word.size() > longest_key) return {};
  const std::string typed = key_form(word);
  const std::size_t near = std::max<std::size_t>(1, typed.size() / 3);
  std::size_t least = near + 2;
  std::string_view best;
  for (const auto candidate : known) {
    const std::string form = key_form(candidate);
    std::size_t distance = edit_distance(typed, form);
    if (distance > near) {
      const bool part = typed.size() >= 3 && (form.starts_with(typed) || form.ends_with(typed));
      distance = near + (part ? 1 : 2);
    }
    if (distance < least) {
      least = distance;
      best = candidate;
    }
  }
  return best.empty() ? std::string{} : fmt::format("; did you mean '{}'?", best);
}

std::optional<bool> parse_boolean(std::string_view text) {
  const std::string word = to_lower(text);
  if (is_one_of(word, "true yes on y 1")) return true;
  if (is_one_of(word, "false no off n 0")) return false;
  return std::nullopt;
}

Result<std::int64_t> parse_integer(std::string_view key, std::string_view text, std::int64_t min,
                                   std::int64_t max) {
  text = trim(text);
  if (text.empty()) return fail(Errc::invalid_argument, "no value for {}", key);
  if (const auto flag = parse_boolean(text); flag && min == 0 && max == 1) return *flag ? 1 : 0;
  const auto number = parse_decimal_or_hex<std::int64_t>(text.substr(text[0] == '+' ? 1 : 0));
  if (number && *number >= min && *number <= max) return *number;
  return fail(Errc::invalid_argument, "invalid value '{}' for {}: expected a number from {} to {}",
              text, key, min, max);
}

}  // namespace ulnet::config
