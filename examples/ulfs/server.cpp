// ulfs-server CONFIG DIRECTORY: serves a directory until it is killed. It keeps nothing in memory
// that it has answered for, so there is nothing to shut down.
#include <poll.h>
#include <sys/stat.h>

#include "label.hpp"
#include "names.hpp"
#include "objects.hpp"

using namespace ulfs;
using ulnet::rpc::Presence;
using ulnet::rpc::Request;
using ulnet::rpc::Service;
using ulnet::rpc::Session;

namespace {

// Each takes one place in the ring, one descriptor and at most a stripe of memory. Clients that
// bring more are told by the library to come again.
constexpr unsigned max_requests = 256;

File open_part(const std::string& directory, const char* name) {
  const std::string path = directory + "/" + name;
  const int fd = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (fd < 0) give_up("cannot open " + path + ": " + std::strerror(errno));
  return File{fd};
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::fputs("Usage: ulfs-server CONFIG DIRECTORY\n", stderr);
    return 2;
  }
  ::umask(0);  // The client's has been applied.

  // This thread drives both the node and the ring, so a request's coroutine needs no lock.
  Network network{argv[1], false};
  ulnet::Node& node = *network.node;
  Ring ring{max_requests};
  LabelFile label{argv[2]};
  Objects objects{node, ring, open_part(argv[2], "objects")};
  Leases leases;
  Names names{open_part(argv[2], "names"), leases};

  const auto objects_service = or_exit(Service::create(
      node, {.portal = objects_portal, .max_requests = max_requests}, [&](Request request) {
        if (label.admits(request)) objects.serve(std::move(request));
      }));
  const auto names_service =
      or_exit(Service::create(node,
                              {.portal = names_portal,
                               .max_request_bytes = max_name_request_bytes,
                               .threads = 1,
                               .on_client =
                                   [&](const Session& session, Presence presence) {
                                     if (presence != Presence::arrived) leases.forget(session);
                                   },
                               .client_patience = mount_patience},
                              [&](Request request) {
                                if (label.admits(request)) names.serve(std::move(request));
                              }));
  const auto labels_service = or_exit(Service::create(
      node, {.portal = labels_portal}, [&](Request request) { label.serve(std::move(request)); }));
  std::printf("serving %s at %s\n", argv[2], to_string(node.nids().at(0)).c_str());
  std::fflush(stdout);

  ulnet::Worker& worker = node.worker();
  pollfd sources[] = {{or_exit(worker.wait_fd()), POLLIN, 0}, {ring.fd(), POLLIN, 0}};
  while (true) {
    const bool network_worked = worker.progress();
    const bool disk_worked = ring.progress();
    if (!network_worked && !disk_worked && worker.prepare_wait()) ::poll(sources, 2, -1);
  }
}
