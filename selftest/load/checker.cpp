#include "selftest/load/checker.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "lnet/base/bytes.hpp"

namespace ulnet::selftest {
namespace {

constexpr std::uint64_t lst_data_word = 0xeeb0eeb1eeb2eeb3;
constexpr std::uint64_t lst_poison_word = 0xbeefbeefbeefbeef;
constexpr std::string_view overrun_text = "bytes past the end of a fragment were overwritten";

void write_words(std::span<std::byte> data, auto word_at) {
  std::byte* const bytes = data.data();
  const std::size_t words = data.size() / 8;
  for (std::size_t index = 0; index < words; ++index) {
    const le64 word = word_at(index);
    std::memcpy(bytes + index * 8, &word, 8);
  }
  const le64 last = word_at(words);
  if (data.size() % 8 != 0) std::memcpy(bytes + words * 8, &last, data.size() % 8);
}

std::span<std::byte> seeded_pattern(std::span<std::byte> data, std::uint64_t seed,
                                    std::uint64_t flip = 0) {
  const std::uint64_t first = (seed + 1) * 0xd1342543de82ef95;
  write_words(data, [=](std::size_t index) {
    const std::uint64_t mixed = (first + index) * 0x9e3779b97f4a7c15;
    return mixed ^ mixed >> 32 ^ flip;
  });
  return data;
}

std::span<std::byte> repeated_word(std::span<std::byte> data, std::uint64_t word) {
  write_words(data, [=](std::size_t /*index*/) { return word; });
  return data;
}

std::string first_difference(std::span<const std::byte> data, std::span<const std::byte> expected,
                             std::size_t begin, std::size_t end) {
  if (begin == end || std::memcmp(&data[begin], &expected[begin], end - begin) == 0) return {};
  const auto wrong = std::mismatch(&data[begin], &data[begin] + (end - begin), &expected[begin]);
  return fmt::format("byte {} of {} is {:#04x}, not {:#04x}", wrong.first - data.data(),
                     data.size(), std::to_integer<int>(*wrong.first),
                     std::to_integer<int>(*wrong.second));
}

}  // namespace

std::span<std::byte> Checker::expected(std::size_t size) {
  if (expected_.size() < size) expected_.resize(size);
  return {expected_.data(), size};
}

void Checker::fill(const Buffer& buffer, std::uint64_t seed) {
  buffer.write(seeded_pattern(expected(buffer.size()), seed));
}

void Checker::spoil(const Buffer& buffer, std::uint64_t seed) {
  buffer.write(seeded_pattern(expected(buffer.size()), seed, ~std::uint64_t{0}));
}

std::string Checker::verify(const Buffer& buffer, std::uint64_t seed) {
  if (!buffer.gaps_intact()) return std::string{overrun_text};
  return first_difference(buffer.read(gathered_), seeded_pattern(expected(buffer.size()), seed), 0,
                          buffer.size());
}

void Checker::fill_lst(std::span<std::byte> data) { repeated_word(data, lst_data_word); }

void Checker::spoil_lst(std::span<std::byte> data) { repeated_word(data, lst_poison_word); }

void Checker::fill_lst(const Buffer& buffer) {
  buffer.write(repeated_word(expected(buffer.size()), lst_data_word));
}

void Checker::spoil_lst(const Buffer& buffer) {
  buffer.write(repeated_word(expected(buffer.size()), lst_poison_word));
}

std::string Checker::verify_lst(const Buffer& buffer, DataCheck check, bool big_endian) {
  if (!buffer.gaps_intact()) return std::string{overrun_text};
  return verify_lst(buffer.read(gathered_), check, big_endian);
}

std::string Checker::verify_lst(std::span<const std::byte> data, DataCheck check, bool big_endian) {
  const std::uint64_t word = big_endian ? byte_swap(lst_data_word) : lst_data_word;
  const auto right = repeated_word(expected(data.size()), word);
  if (check == DataCheck::full) return first_difference(data, right, 0, data.size());
  // A kernel fills only the first and last word of each page.
  for (std::size_t begin = 0; begin < data.size(); begin += lst::page_bytes) {
    const std::size_t end = std::min<std::size_t>(begin + lst::page_bytes, data.size());
    const std::size_t word_bytes = std::min<std::size_t>(8, end - begin);
    for (const std::size_t at : {begin, end - word_bytes}) {
      std::string wrong = first_difference(data, right, at, at + word_bytes);
      if (!wrong.empty()) return wrong;
    }
  }
  return {};
}

}  // namespace ulnet::selftest
