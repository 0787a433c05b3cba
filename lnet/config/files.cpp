// Reads files, and hands each to its reader.
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include <ulnet/support/format.hpp>
#include <ulnet/support/text.hpp>
#include <ulnet/support/unique_fd.hpp>

#include "lnet/config/limits.hpp"
#include "lnet/config/readers.hpp"
#include "lnet/config/words.hpp"

namespace ulnet {

Result<ConfigFile> ConfigFile::read(const std::string& path) {
  ConfigFile file{path == "-" ? "stdin" : path, {}};
  const UniqueFd fd{path == "-" ? ::dup(STDIN_FILENO) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  struct stat status {};
  if (!fd || ::fstat(fd.get(), &status) != 0) return fail_errno(errno, "cannot read {}", path);
  if (static_cast<std::size_t>(status.st_size) > config::max_file_bytes) {
    return config::file_too_large(file.name);
  }
  std::array<char, 65536> chunk{};
  while (const auto count = ::read(fd.get(), chunk.data(), chunk.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return fail_errno(errno, "cannot read {}", path);
    if (file.text.size() + count > config::max_file_bytes) return config::file_too_large(file.name);
    file.text.append(chunk.data(), count);
  }
  return file;
}

std::string_view config::first_statement(std::string_view plain) {
  while (!plain.empty()) {
    const auto end = std::min(plain.find('\n'), plain.size() - 1);
    const auto line = trim(plain.substr(0, end + 1));
    if (!line.empty() && line[0] != '#') return line;
    plain.remove_prefix(end + 1);
  }
  return {};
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
    auto decoded = text_of(file);
    if (!reading.diagnostics.check({}, decoded)) continue;
    std::string& text = *decoded;
    if (trim(text).empty()) reading.diagnostics.warn(file.name, "the file is empty");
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
