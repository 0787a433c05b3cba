#include "utils/ulnetctl/client.hpp"

#include <cstdio>

#include <ulnet/support/format.hpp>

#include <ulnet/support/save_file.hpp>
#include "lnet/admin/socket.hpp"
#include "lnet/config/file_text.hpp"
#include "lnet/config/words.hpp"
#include "utils/ulnetctl/alone.hpp"

namespace ulnet::ctl {
namespace {

using admin::Reply;
using admin::Request;

std::string socket_path(const Context& context) {
  if (!context.socket.empty()) return context.socket;
  const char* variable = std::getenv("ULNET_ADMIN");
  return variable != nullptr && *variable != '\0' ? variable
                                                  : std::string{admin::default_socket_path};
}

Result<Reply> ask_node(const Request& request, const Context& context) {
  const auto has = [&](std::string_view option) { return request.options.contains(option); };
  const bool works_alone =
      config::is_one_of(request.command, "ping doctor") && !request.arguments.empty();
  if (works_alone && has("alone")) return execute_alone(request);
  const auto socket = admin::connect_to_node(socket_path(context));
  // Whoever names a socket wants to hear that its node is gone.
  if (works_alone && context.socket.empty() && socket.code() == Errc::network_down) {
    return execute_alone(request);
  }
  if (!socket) return socket.error();
  const auto bytes =
      admin::exchange(*socket, encode(request), {.total = admin::time_limit(request)});
  auto reply = bytes ? admin::decode_reply(*bytes) : bytes.error();
  if (reply && (has("port") || has("rdma-port") || has("tunable")) && works_alone) {
    reply->warnings.emplace_back(
        "the running node used its own settings; --alone uses those given");
  }
  return reply;
}

Result<void> attach_files(Request& request) {
  auto paths = std::exchange(request.arguments, {});
  if (paths.empty()) paths.emplace_back("-");
  for (const auto& path : paths) {
    auto file = ConfigFile::read(path);
    if (!file) return file.error();
    request.files.push_back(std::move(*file));
  }
  return {};
}

bool write_all(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() &&
         std::fflush(stream) == 0;
}

std::string render(const admin::json::object& tree, const Context& context) {
  if (tree.empty()) return {};
  if (context.json) return admin::to_json(tree);
  // Scripts for 2.17 join pieces of these sections to YAML of their own.
  const bool wide = context.program == Program::lnetctl &&
                    (tree.contains("net") || tree.contains("route") || tree.contains("peer"));
  return admin::to_yaml(tree,
                        wide ? admin::YamlLayout::lustre_2_17 : admin::YamlLayout::lustre_2_15);
}

// `output_path` is empty for the standard output.
cli::ExitStatus run_once(const Request& request, const Context& context,
                         const std::string& output_path, std::string_view heading,
                         const Result<void>& prepared) {
  const auto& command = *admin::find_command(request.command);
  Reply reply;
  const auto add_failure = [&](const Error& error) {
    reply.failures.push_back(
        {std::string{command.operation()}, std::string{command.object()}, error});
  };
  if (auto answer = prepared ? ask_node(request, context) : prepared.error()) {
    reply = std::move(*answer);
  } else if (command.name == "ping") {
    add_failure(fail(answer.code(), "failed to ping: {}", answer.error().message()));
  } else {
    add_failure(answer.error());
  }
  const std::string text =
      context.json || reply.text.empty() ? render(reply.result, context) : reply.text;
  if (output_path.empty()) {
    if (!write_all(stdout, heading) || !write_all(stdout, text)) {
      add_failure(fail_errno(errno, "cannot write the output"));
    }
  } else if (reply.failures.empty()) {
    if (const auto saved = save_file(output_path, text); !saved) add_failure(saved.error());
  }
  auto problems = admin::failures_as_tree(reply.failures);
  for (const auto& warning : reply.warnings) {
    if (!context.json) {
      // As a comment, so that the standard error stays YAML.
      fmt::print(stderr, "# warning: {}\n", warning);
      continue;
    }
    auto& list = problems["warnings"];
    (list.is_array() ? list.as_array() : list.emplace_array())
        .emplace_back(config::valid_utf8(warning));
  }
  write_all(stderr, render(problems, context));
  return reply.failures.empty() ? cli::success : cli::failure;
}

cli::ExitStatus run_top(const Request& request, const Context& context) {
  constexpr std::string_view clear_screen = "\x1b[H\x1b[2J";
  const bool screen = ::isatty(STDOUT_FILENO) != 0 && !context.json;
  const auto given = request.options.find("count");
  const auto count = given != request.options.end()
                         ? config::parse_integer("--count", given->second, 1, INT32_MAX)
                         : Result<std::int64_t>{screen ? INT64_MAX : 1};
  if (!count) return run_once(request, context, {}, {}, count.error());
  auto status = cli::success;
  for (std::int64_t i = 0; i < *count && status == cli::success; ++i) {
    status = run_once(request, context, {}, screen ? clear_screen : "", {});
  }
  return status;
}

}  // namespace

cli::ExitStatus run_request(Request request, const Context& context) {
  if (request.command == "top") return run_top(request, context);
  std::string output_path;
  if (request.command == "export" && !request.arguments.empty() && request.arguments[0] != "-") {
    output_path = request.arguments[0];
  }
  const auto prepared = request.command == "import" ? attach_files(request) : Result<void>{};
  return run_once(request, context, output_path, {}, prepared);
}

}  // namespace ulnet::ctl
