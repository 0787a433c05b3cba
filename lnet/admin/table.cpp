#include "lnet/admin/table.hpp"

#include <boost/json/serialize.hpp>

#include <ulnet/support/format.hpp>

#include "lnet/admin/protocol.hpp"
#include "lnet/config/words.hpp"

namespace ulnet::admin {

std::string as_table(const json::array& rows) {
  if (rows.empty()) return {};
  std::vector<std::vector<std::string>> lines(1);
  for (const auto& column : rows[0].as_object()) lines[0].emplace_back(column.key());
  for (const auto& row : rows) {
    auto& cells = lines.emplace_back();
    for (const auto& column : row.as_object()) {
      const auto& value = column.value();
      cells.push_back(value.is_string() ? value.as_string().c_str() : json::serialize(value));
    }
  }
  std::vector<std::size_t> widths(lines[0].size());
  for (const auto& cells : lines) {
    for (std::size_t i = 0; i < cells.size(); ++i) widths[i] = std::max(widths[i], cells[i].size());
  }
  std::string text;
  for (const auto& cells : lines) {
    std::string line;
    for (std::size_t i = 0; i < cells.size(); ++i)
      line += fmt::format("{:<{}}  ", cells[i], widths[i]);
    text.append(config::trim(line)).append("\n");
  }
  return text;
}

}  // namespace ulnet::admin
