#include "lnet/rpc/opcode_table.hpp"

namespace ulnet::rpc {

OpcodeTable::Series* OpcodeTable::find(Key key) try {
  // Clients choose the opcodes, so their number needs a limit.
  constexpr unsigned max_opcodes = 256;
  auto found = series_.find(key);
  if (found != series_.end()) return found->second.get();
  const std::uint64_t service = static_cast<std::uint64_t>(key) >> portal_shift;
  const bool is_full = opcode_counts_[service] == max_opcodes;
  if (is_full) {
    key = Key{service << portal_shift | other_opcodes_bit};
    if (found = series_.find(key); found != series_.end()) return found->second.get();
  }
  const std::lock_guard lock{mutex_};
  found = series_.emplace(key, std::make_unique<Series>()).first;
  if (!is_full) ++opcode_counts_[service];
  return found->second.get();
} catch (const std::bad_alloc&) {
  return nullptr;
}

void OpcodeTable::add_to(Totals& totals) const {
  const std::lock_guard lock{mutex_};
  for (const auto& [key, series] : series_) {
    const auto bits = static_cast<std::uint64_t>(key);
    OpcodeStatistics& total = totals[key];
    total.side = bits >> side_shift != 0 ? Side::server : Side::client;
    total.portal = (bits >> portal_shift) % portal_count;
    total.opcode = static_cast<std::uint32_t>(bits);
    total.other_opcodes = (bits & other_opcodes_bit) != 0;
    total.errors += series->errors.get();
    total.total_time += Duration{series->total_ns.get()};
    for (std::size_t i = 0; i < total.histogram.size(); ++i) {
      const std::uint64_t count = series->histogram[i].get();
      total.histogram[i] += count;
      total.calls += count;
    }
  }
}

}  // namespace ulnet::rpc
