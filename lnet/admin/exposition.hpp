// Prometheus's text format.
#pragma once

#include <chrono>
#include <map>
#include <span>
#include <vector>

#include <ulnet/support/format.hpp>

namespace ulnet::admin {

using Labels = std::vector<std::pair<std::string_view, std::string>>;

// The format wants the samples of one metric together, under its heading.
class Exposition {
 public:
  template <class Number>
  void add(std::string_view name, std::string_view help, const Labels& labels, Number value,
           std::string_view suffix = {}) {
    std::string& family = families_[std::string{name}];
    if (family.empty()) {
      const auto* type = !suffix.empty()            ? "histogram"
                         : name.ends_with("_total") ? "counter"
                                                    : "gauge";
      family = fmt::format("# HELP ulnet_{0} {1}\n# TYPE ulnet_{0} {2}\n", name, help, type);
    }
    family += fmt::format("ulnet_{}{}{} {}\n", name, suffix, label_text(labels), value);
  }

  // Entry i counts what took less than 2^i microseconds, and the last counts the rest.
  void add_histogram(std::string_view name, std::string_view help, const Labels& labels,
                     std::span<const std::uint64_t> buckets, std::chrono::duration<double> sum) {
    std::uint64_t count = 0;
    Labels bounded = labels;
    std::string& bound = bounded.emplace_back("le", "").second;
    for (std::size_t i = 0; i < buckets.size(); ++i) {
      count += buckets[i];
      bound = i + 1 == buckets.size() ? "+Inf" : fmt::format("{}", (1U << i) / 1e6);
      add(name, help, bounded, count, "_bucket");
    }
    add(name, help, labels, sum.count(), "_sum");
    add(name, help, labels, count, "_count");
  }

  std::string text() const {
    std::string text;
    for (const auto& entry : families_) text += entry.second;
    return text;
  }

 private:
  static std::string label_text(const Labels& labels) {
    std::string text;
    for (const auto& [name, value] : labels) {
      text.append(text.empty() ? "{" : ",").append(name).append("=\"");
      for (const char letter : value) {
        if (letter == '\\' || letter == '"' || letter == '\n') text += '\\';
        text += letter == '\n' ? 'n' : (letter & 0x80) != 0 ? '?' : letter;
      }
      text += '"';
    }
    return text.empty() ? text : text + '}';
  }

  std::map<std::string, std::string> families_;
};

}  // namespace ulnet::admin
