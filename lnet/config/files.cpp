// Turns files into text, and hands each to its reader.
#include <fcntl.h>
#include <iconv.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "lnet/base/format.hpp"
#include "lnet/base/text.hpp"
#include "lnet/base/unique_fd.hpp"
#include "lnet/config/limits.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/words.hpp"

namespace ulnet {
namespace {

Error file_too_large(std::string_view name) {
  return fail(Errc::too_large, "{}: larger than the limit of {} MiB", name,
              config::max_file_bytes >> 20);
}

bool is_utf16(std::string_view bytes) {
  return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
}

// Only comments can hold more than ASCII, so a byte that does not decode just becomes '?'.
std::string to_utf8(std::string_view bytes) {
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

// What text picks up on its way through a manual, a wiki or a mail.
constexpr std::pair<std::string_view, std::string_view> typography[] = {
    {"\r\n", "\n"},  {"\r", "\n"},    {"\ufeff", ""},   {"\u200b", ""},   {"\u00a0", " "},
    {"\u2018", "'"}, {"\u2019", "'"}, {"\u201c", "\""}, {"\u201d", "\""}, {"\u2013", "-"},
};

std::string_view first_statement(std::string_view text) {
  while (!text.empty()) {
    const auto end = std::min(text.find('\n'), text.size() - 1);
    const auto line = config::trim(text.substr(0, end + 1));
    if (!line.empty() && line[0] != '#') return line;
    text.remove_prefix(end + 1);
  }
  return {};
}

}  // namespace

Result<ConfigFile> ConfigFile::read(const std::string& path) {
  ConfigFile file{path == "-" ? "stdin" : path, {}};
  const UniqueFd fd{path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  struct stat status {};
  if (!fd || ::fstat(fd.get(), &status) != 0) return fail_errno(errno, "cannot read {}", path);
  if (static_cast<std::size_t>(status.st_size) > config::max_file_bytes) {
    return file_too_large(file.name);
  }
  std::array<char, 65536> chunk{};
  while (const auto count = ::read(fd.get(), chunk.data(), chunk.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return fail_errno(errno, "cannot read {}", path);
    if (file.text.size() + count > config::max_file_bytes) return file_too_large(file.name);
    file.text.append(chunk.data(), count);
  }
  return file;
}

Result<void> config::check_is_text(const ConfigFile& file) {
  if (file.text.size() > max_file_bytes) return file_too_large(file.name);
  if (is_utf16(file.text) || file.text.find('\0') == std::string::npos) return {};
  return fail(Errc::invalid_argument, "{}: not text, it has NUL bytes; save it as UTF-8",
              file.name);
}

std::string config::plain_text(std::string_view bytes) {
  if (std::all_of(bytes.begin(), bytes.end(),
                  [](unsigned char byte) { return byte < 0x80 && byte != '\r'; })) {
    return std::string{bytes};
  }
  const std::string decoded = to_utf8(bytes);
  std::string text;
  text.reserve(decoded.size());
  std::size_t copied = 0;
  for (std::size_t i = 0, size = decoded.size(); i < size; ++i) {
    const auto byte = static_cast<unsigned char>(decoded.data()[i]);
    if (byte != '\r' && byte < 0xc0) continue;
    for (const auto& [fancy, plain] : typography) {
      if (decoded.compare(i, fancy.size(), fancy) != 0) continue;
      text.append(decoded, copied, i - copied).append(plain);
      copied = i + fancy.size();
      i = copied - 1;
      break;
    }
  }
  return text.append(decoded, copied);
}

config::Syntax config::syntax_of(std::string_view name, std::string_view plain) {
  const auto line = first_statement(plain);
  const auto word = line.substr(0, line.find_first_of(" \t\\"));
  if (is_one_of(to_lower(word), "options alias install remove blacklist softdep")) {
    return Syntax::modprobe;
  }
  const auto colon = line.find(':');
  if (colon != line.npos && Net::parse(trim(line.substr(0, colon)))) return Syntax::route_table;
  const auto base_name = name.substr(name.rfind('/') + 1);
  const bool like_yaml = line.empty() ? base_name == "lnet.conf"
                                      : colon < line.find('=') || line.starts_with("---") ||
                                            line.starts_with('{') || line.starts_with('%');
  return name.ends_with(".conf") && !like_yaml ? Syntax::modprobe : Syntax::yaml;
}

void config::read_files(Reading& reading, const std::vector<ConfigFile>& files) {
  std::vector<ModuleOption> options;
  std::vector<std::pair<std::string, std::string>> yaml_files;
  for (const auto& file : files) {
    reading.diagnostics.enter("file");
    if (!reading.diagnostics.check({}, check_is_text(file))) continue;
    std::string text = plain_text(file.text);
    if (trim(text).empty()) {
      reading.diagnostics.warn(file.name, "the file is empty");
      reading.config.empty_files.push_back(file.name);
    }
    const auto syntax = syntax_of(file.name, text);
    if (syntax == Syntax::yaml) {
      yaml_files.emplace_back(file.name, std::move(text));
    } else if (syntax == Syntax::route_table) {
      read_route_table(reading, file.name, text);
    } else {
      reading.config.default_net = file.name;
      reading.config.modprobe_files.push_back(&file - files.data());
      for (auto& option : parse_modprobe(reading.diagnostics, file.name, text)) {
        options.push_back(std::move(option));
      }
    }
  }
  // As at boot: the modules are loaded, and then the YAML is imported.
  read_module_options(reading, options);
  for (const auto& [name, text] : yaml_files) read_yaml(reading, name, text);
}

}  // namespace ulnet
