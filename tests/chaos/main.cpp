// The program behind tests/chaos/run.
#include <fmt/format.h>

#include "tests/chaos/judge.hpp"
#include "tests/chaos/node.hpp"

namespace ulnet::chaos {
namespace {

constexpr const char* usage = R"(Usage: chaos-node BOARD COMMAND...
  enrol NAME router|NID [NID]    add a node to the board; the first has index 0
  expect INDEX                   the node is gone, and is about to start again
  only-serve INDEX 1|0           the node starts no operation, or does so again
  run INDEX CONFIG SOCKET SEED WORKERS SLOWNESS honest|buggy
  await SECONDS flows|cables     wait until traffic has resumed
  promise SECONDS                operations that start from now on must succeed, each within so long
  end-promise SECONDS            wait for those operations; fail if there was none
  has-uring                      fail if io_uring is forbidden here
  judge                          print the figures, and fail if a check has
)";

int run_command(const std::vector<std::string>& words) {
  const auto is = [&](std::string_view command, std::size_t arguments) {
    return words.size() == 2 + arguments && words[1] == command;
  };
  const auto number = [&](std::size_t place) {
    return static_cast<unsigned>(std::strtoul(words[place].c_str(), nullptr, 10));
  };
  if (is("enrol", 2) || is("enrol", 3)) {
    Board& board = Board::open(words[0]);
    NodeRecord& node = board.nodes.at(board.node_count++);
    words[2].copy(node.name.data(), node.name.size() - 1);
    node.has_traffic = words[3] != "router";
    for (std::size_t i = 3; node.has_traffic && i < words.size(); ++i) {
      node.nids.at(i - 3) = value_of(Nid::parse(words[i]));
    }
    return 0;
  }
  if (is("expect", 1)) {
    Board::open(words[0]).nodes.at(number(2)).pid = 0;
    return 0;
  }
  if (is("only-serve", 2)) {
    Board::open(words[0]).nodes.at(number(2)).only_serves = number(3) != 0;
    return 0;
  }
  if (is("run", 7)) {
    run_node(Board::open(words[0]),
             {number(2), words[3], words[4], number(5), number(6), number(7), words[8] == "buggy"});
    return 0;
  }
  if (is("await", 2)) {
    const std::chrono::seconds patience{number(2)};
    return await_calm(Board::open(words[0]), patience, words[3] == "cables") ? 0 : 1;
  }
  if (is("promise", 1)) {
    Board::open(words[0]).promise.allowed_ms = 1000 * std::uint64_t{number(2)};
    return 0;
  }
  if (is("end-promise", 1)) {
    return end_promise(Board::open(words[0]), std::chrono::seconds{number(2)}) ? 0 : 1;
  }
  if (is("has-uring", 0)) {
    const auto node = value_of(Node::create({.drivers = {tcp_driver()}}));
    const Nid nid = value_of(Nid::parse("127.0.0.1@tcp"));
    return node->add_interface({nid, {}, {{"engine", "uring"}, {"accept", "none"}}}) ? 0 : 1;
  }
  if (is("judge", 0)) return judge(Board::open(words[0])) ? 0 : 1;
  fmt::print(stderr, "{}", usage);
  return 2;
}

}  // namespace
}  // namespace ulnet::chaos

int main(int argc, char** argv) { return ulnet::chaos::run_command({argv + 1, argv + argc}); }
