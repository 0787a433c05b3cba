#include "selftest/load/checker.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include <ulnet/support/bytes.hpp>

namespace ulnet::selftest {
namespace {

constexpr std::uint64_t lst_data_word = 0xeeb0eeb1eeb2eeb3;
// Not the kernel's poison, which a kernel may have left in the parts of a page that it never fills.
constexpr std::uint64_t lst_poison_word = 0x5a1d'0c47'd35b'6a94;
constexpr std::size_t largest_page_bytes = 64 << 10;
constexpr std::string_view overrun_text = "bytes past the end of a fragment were overwritten";

std::span<std::byte> first_bytes(std::vector<std::byte>& scratch, std::size_t size) {
  if (scratch.size() < size) scratch.resize(size);
  return {scratch.data(), size};
}

// Word n is made from start + n * step, which takes only additions, two words at a time.
class Pattern {
 public:
  static Pattern seeded(std::uint64_t seed, std::uint64_t flip = 0) {
    constexpr std::uint64_t step = 0x9e3779b97f4a7c15;
    return {(seed + 1) * 0xd1342543de82ef95 * step, step, flip};
  }
  static Pattern repeating(std::uint64_t word) { return {0, 0, word}; }

  std::span<std::byte> write(std::span<std::byte> data) const {
    Pattern rest = *this;
    const std::size_t whole = data.size() - data.size() % sizeof(Words);
    for (std::size_t at = 0; at < whole; at += sizeof(Words)) store(data, rest.next(), at);
    const Words last = rest.next();
    if (whole != data.size()) std::memcpy(&data[whole], &last, data.size() - whole);
    return data;
  }

  bool matches(std::span<const std::byte> data) const {
    Pattern rest = *this;
    const std::size_t whole = data.size() - data.size() % sizeof(Words);
    Words wrong{};
    for (std::size_t at = 0; at < whole; at += sizeof(Words)) {
      wrong |= load<Words>(data, at) ^ rest.next();
    }
    const Words last = rest.next();
    return (wrong[0] | wrong[1]) == 0 &&
           (whole == data.size() || std::memcmp(&data[whole], &last, data.size() - whole) == 0);
  }

 private:
  // The widest vector that every x86-64 and AArch64 processor has.
  using Words [[gnu::vector_size(16)]] = std::uint64_t;

  Pattern(std::uint64_t start, std::uint64_t step, std::uint64_t flip)
      : state_{start, start + step}, stride_(2 * step), flip_(flip) {}

  Words next() {
    const Words words = state_ ^ state_ >> 32 ^ flip_;
    state_ += stride_;
    if constexpr (std::endian::native == std::endian::little) return words;
    return Words{byte_swap<std::uint64_t>(words[0]), byte_swap<std::uint64_t>(words[1])};
  }

  Words state_;
  std::uint64_t stride_, flip_;
};

// A buffer in one piece needs no scratch.
void write_pattern(const Pattern& pattern, const Buffer& buffer, std::vector<std::byte>& scratch) {
  if (const auto fragments = buffer.fragments(); fragments.size() == 1) {
    pattern.write({static_cast<std::byte*>(fragments[0].data), buffer.size()});
  } else {
    buffer.write(pattern.write(first_bytes(scratch, buffer.size())));
  }
}

std::string first_difference(std::span<const std::byte> data, std::span<const std::byte> expected,
                             std::size_t begin, std::size_t end) {
  if (begin == end || std::memcmp(&data[begin], &expected[begin], end - begin) == 0) return {};
  const auto wrong = std::mismatch(&data[begin], &data[begin] + (end - begin), &expected[begin]);
  return fmt::format("byte {} of {} is {:#04x}, not {:#04x}", wrong.first - data.data(),
                     data.size(), std::to_integer<int>(*wrong.first),
                     std::to_integer<int>(*wrong.second));
}

// For a place that the sender may not have filled, where almost any bytes are right. The poison
// shows that nothing arrived, and no stale word is within a few bits of the data word by chance.
bool is_damaged(std::uint64_t found, std::uint64_t right) {
  constexpr int few_bits = 8;
  const std::uint64_t poison =
      std::endian::native == std::endian::little ? lst_poison_word : byte_swap(lst_poison_word);
  return found == poison || std::popcount(found ^ right) <= few_bits;
}

}  // namespace

void Checker::fill(const Buffer& buffer, std::uint64_t seed) {
  write_pattern(Pattern::seeded(seed), buffer, expected_);
}

void Checker::spoil(const Buffer& buffer, std::uint64_t seed) {
  write_pattern(Pattern::seeded(seed, ~std::uint64_t{0}), buffer, expected_);
}

std::string Checker::verify(const Buffer& buffer, std::uint64_t seed) {
  if (!buffer.gaps_intact()) return std::string{overrun_text};
  const Pattern pattern = Pattern::seeded(seed);
  const auto data = buffer.read(gathered_);
  if (pattern.matches(data)) return {};
  return first_difference(data, pattern.write(first_bytes(expected_, data.size())), 0, data.size());
}

void Checker::fill_lst(std::span<std::byte> data) { Pattern::repeating(lst_data_word).write(data); }

void Checker::spoil_lst(std::span<std::byte> data) {
  Pattern::repeating(lst_poison_word).write(data);
}

void Checker::fill_lst(const Buffer& buffer) {
  write_pattern(Pattern::repeating(lst_data_word), buffer, expected_);
}

void Checker::spoil_lst(const Buffer& buffer) {
  write_pattern(Pattern::repeating(lst_poison_word), buffer, expected_);
}

std::string Checker::verify_lst(const Buffer& buffer, DataCheck check, bool big_endian) {
  if (!buffer.gaps_intact()) return std::string{overrun_text};
  return verify_lst(buffer.read(gathered_), check, big_endian);
}

std::string Checker::verify_lst(std::span<const std::byte> data, DataCheck check, bool big_endian) {
  const std::uint64_t word = big_endian ? byte_swap(lst_data_word) : lst_data_word;
  const Pattern pattern = Pattern::repeating(word);
  if (check == DataCheck::full && pattern.matches(data)) return {};
  const auto right = pattern.write(first_bytes(expected_, data.size()));
  if (check == DataCheck::full) return first_difference(data, right, 0, data.size());
  // A kernel fills only the first and last word of each of its pages, and does not say whether
  // those have 4, 16 or 64 KiB.
  for (std::size_t begin = 0; begin < data.size(); begin += lst::page_bytes) {
    const std::size_t end = std::min<std::size_t>(begin + lst::page_bytes, data.size());
    const std::size_t word_bytes = std::min<std::size_t>(8, end - begin);
    for (const std::size_t at : {begin, end - word_bytes}) {
      const bool always_filled = at % largest_page_bytes == 0 || at + word_bytes == data.size() ||
                                 (at + word_bytes) % largest_page_bytes == 0;
      if (!always_filled &&
          !is_damaged(load<std::uint64_t>(data, at), load<std::uint64_t>(right, at))) {
        continue;
      }
      std::string wrong = first_difference(data, right, at, at + word_bytes);
      if (!wrong.empty()) return wrong;
    }
  }
  return {};
}

}  // namespace ulnet::selftest
