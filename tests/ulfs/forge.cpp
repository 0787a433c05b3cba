// A client that sends ulfs-server what no mount would.
//   ulfs-forge CONFIG SERVER_NID escape OUTSIDE   OUTSIDE is ../../outside as seen from names/
//   ulfs-forge CONFIG SERVER_NID resend           waits for a line between its two steps
#include <sys/stat.h>

#include <iostream>
#include <thread>

#include "examples/ulfs/protocol.hpp"
#include "examples/ulfs/startup.hpp"

using namespace ulfs;
using namespace std::string_literals;

namespace {

struct Forger {
  ulnet::Node& node;
  ulnet::Nid server;
  std::unique_ptr<ulnet::rpc::Client> client = or_exit(ulnet::rpc::Client::create(node));
  std::string answer{};
  unsigned refusals = 0;
  Seat seat{};

  void learn_seat() {
    send(labels_portal, LabelOp::read, "");
    seat = decode<Label>(answer)->seat;
  }

  // A call that fails is an error of the test: the server must answer each.
  template <class Op>
  int send(std::uint32_t portal, Op op, std::string body, std::string bulk = {}) {
    if (body.size() >= sizeof(Arguments))
      body.replace(offsetof(Arguments, seat), sizeof seat, encode(seat));
    answer.resize(listing_bytes);
    const auto reply = or_exit(client
                                   ->call({.server = server,
                                           .portal = portal,
                                           .opcode = static_cast<std::uint32_t>(op),
                                           .request = body,
                                           .reply = answer,
                                           .bulk_source = bulk,
                                           .bulk_sink = bulk})
                                   .get());
    answer.resize(reply.size_bytes);
    return reply.status;
  }

  int ask(NameOp op, const std::string& path, const std::string& other = "stolen",
          const Arguments& arguments = {.file = {1}, .mode = 0777}) {
    return send(names_portal, op, encode(arguments) + path + '\0' + other);
  }

  void refused(int status, const std::string& what) {
    if (status == 0 || !answer.empty()) give_up("the server did not refuse " + what);
    ++refusals;
  }
};

void must(bool holds, const std::string& what) {
  if (!holds) give_up("expected " + what);
}

// The secret is a valid stub of file 1, so that every operation would work on it.
void try_escapes(Forger& forger, const std::string& outside) {
  for (const auto& [link, target] : {std::pair{"absolute", outside},
                                     {"relative", "../../outside"},
                                     {"up", ".."},
                                     {"secret", outside + "/secret"},
                                     {"dangling", outside + "/new"}}) {
    must(forger.ask(NameOp::make_link, link, target) == 0, "a link");
  }
  must(forger.ask(NameOp::make_dir, "dir") == 0, "a directory");
  must(forger.ask(NameOp::create, "bait") == 0, "a file");
  must(forger.ask(NameOp::set_size, "dir/../bait") == 0, "a path that stays inside to work");

  std::vector<std::string> paths = {
      "",          "/",         "..",         "../",        "../.",       "/.",           "dir/..",
      "dir/../..", "absolute/", "absolute/.", "up/objects", "../objects", "bait\0/../.."s};
  for (const std::string& way :
       {outside, "/" + outside, "../../outside"s, "dir/../../../outside"s, "absolute"s, "relative"s,
        "up/../outside"s, "/proc/self/root" + outside}) {
    for (const char* leaf : {"/secret", "/new", "/empty", "/link"}) paths.push_back(way + leaf);
  }
  for (const std::string& path : paths) {
    for (unsigned op = 0; op <= static_cast<unsigned>(NameOp::sync); ++op) {
      forger.refused(forger.ask(NameOp{op}, path),
                     "operation " + std::to_string(op) + " on " + path);
    }
    forger.refused(forger.ask(NameOp::rename, "bait", path), "a rename to " + path);
  }

  // A link as the last name is itself the subject, and is never followed.
  for (const char* link : {"absolute", "secret", "dangling"}) {
    for (const NameOp op :
         {NameOp::list, NameOp::create, NameOp::make_dir, NameOp::remove_dir, NameOp::set_mode,
          NameOp::set_size, NameOp::note_written, NameOp::sync}) {
      forger.refused(forger.ask(op, link), "an operation through "s + link);
    }
    must(forger.ask(NameOp::look_up, link) == 0 && S_ISLNK(decode<Attributes>(forger.answer)->mode),
         "the link's own attributes");
    must(forger.ask(NameOp::set_times, link) == 0, "the link's own times to be set");
    must(forger.ask(NameOp::remove, link) == 0 && !*decode<FileId>(forger.answer),
         "the link alone to be removed");
  }

  // The script has made object 77 a link to the secret.
  for (const ObjectOp op : {ObjectOp::read, ObjectOp::write, ObjectOp::truncate, ObjectOp::sync}) {
    forger.refused(forger.send(objects_portal, op, encode(Arguments{.file = {77}}), "data"),
                   "an object that is a link");
  }
}

void try_malformed(Forger& forger) {
  const std::string plain = encode(Arguments{.file = {1}});
  for (const std::uint32_t portal : {names_portal, objects_portal}) {
    forger.refused(forger.send(portal, 0, ""), "an empty request");
    forger.refused(forger.send(portal, 0, plain.substr(1)), "a short request");
    forger.refused(forger.send(portal, 99, plain + "bait" + '\0'), "an unknown operation");
  }
  forger.refused(
      forger.send(labels_portal, LabelOp::write, encode(Label{{forger.seat.filesystem, 1}, 2})),
      "another seat");
  forger.refused(forger.send(names_portal, NameOp::look_up, plain + "bait"), "a path with no end");
  forger.refused(forger.ask(NameOp::create, "zero", {}, {}), "a file on no server");
  forger.refused(forger.ask(NameOp::set_size, "bait", {}, {.file = {1}, .size = ~0ULL}), "a size");
  forger.refused(forger.ask(NameOp::set_size, "bait", {}, {.file = {2}}), "another file's id");
  forger.refused(
      forger.send(objects_portal, ObjectOp::write, plain, std::string(stripe_bytes + 1, 0)),
      "more than a stripe");
  forger.refused(
      forger.send(objects_portal, ObjectOp::write, encode(Arguments{.offset = ~0ULL}), "data"),
      "an offset");
}

void try_resend(Forger& forger) {
  must(forger.ask(NameOp::create, "twice") == 0 && forger.ask(NameOp::create, "twice") == 0,
       "a repeated create to find its own file");
  must(forger.ask(NameOp::create, "twice", {}, {.file = {257}}) == EEXIST, "another's to fail");
  must(forger.ask(NameOp::make_dir, "made") == 0 && forger.ask(NameOp::make_dir, "made") == EEXIST,
       "a second mkdir to fail");
  std::cout << "ready" << std::endl;
  std::cin.ignore();  // The server now stands still.

  const auto sends = [&] { return forger.node.statistics().counters.at("send_count"); };
  const auto before = sends();
  const std::string body = encode(Arguments{.seat = forger.seat}) + "made" + '\0';
  auto call = forger.client->call({.server = forger.server,
                                   .portal = names_portal,
                                   .opcode = static_cast<std::uint32_t>(NameOp::make_dir),
                                   .request = body,
                                   .timeout = std::chrono::minutes{1},
                                   .wait_for_server = true});
  while (sends() == before) std::this_thread::sleep_for(std::chrono::milliseconds{10});
  std::cout << "sent" << std::endl;
  must(or_exit(call.get()).status == 0, "a mkdir that was resent after a restart to succeed");
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  Network network{argv[1], true};
  Forger forger{*network.node, or_exit(ulnet::Nid::parse(argv[2]))};
  forger.learn_seat();
  if (argv[3] == "resend"s) {
    try_resend(forger);
  } else if (argc == 5) {
    try_escapes(forger, argv[4]);
    try_malformed(forger);
    std::cout << forger.refusals << " forged requests were refused\n";
  }
}
