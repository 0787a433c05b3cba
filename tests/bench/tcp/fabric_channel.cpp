// A connected endpoint of libfabric, its thinnest over TCP. The environment picks the provider.
// The process ends with the run, so nothing is torn down.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <array>
#include <stdexcept>

#include "tests/bench/tcp/channel.hpp"

namespace bench {
namespace {

void check_fabric(ssize_t result, const std::string& call) {
  if (result < 0) throw std::runtime_error{call + ": " + fi_strerror(static_cast<int>(-result))};
}

class FabricChannel final : public Channel {
 public:
  explicit FabricChannel(const Setup& setup) : setup_(setup) {
    fi_info* hints = fi_allocinfo();
    hints->caps = FI_MSG;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = FI_EP_MSG;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    fi_info* info = nullptr;
    check_fabric(fi_getinfo(FI_VERSION(1, 17), setup.address.c_str(), "0", FI_SOURCE, hints, &info),
                 "fi_getinfo");
    check_fabric(fi_fabric(info->fabric_attr, &fabric_, nullptr), "fi_fabric");
    fi_eq_attr events{};
    events.wait_obj = FI_WAIT_UNSPEC;
    check_fabric(fi_eq_open(fabric_, &events, &events_, nullptr), "fi_eq_open");
    if (setup.server) {
      listen(info);
      open_endpoint(await(FI_CONNREQ));
      check_fabric(fi_accept(endpoint_, nullptr, 0), "fi_accept");
    } else {
      open_endpoint(info);
      check_fabric(fi_connect(endpoint_, setup.side.hear().data(), nullptr, 0), "fi_connect");
    }
    await(FI_CONNECTED);
    post_receives();
  }

  bool send(std::size_t size_bytes) override {
    const auto bytes = setup_.outgoing.first(size_bytes);
    const ssize_t result =
        bytes.size() <= inject_bytes_
            ? fi_inject(endpoint_, bytes.data(), bytes.size(), 0)
            : fi_send(endpoint_, bytes.data(), bytes.size(), nullptr, 0, nullptr);
    if (result == -FI_EAGAIN) return false;
    check_fabric(result, "fi_send");
    // Left for now, so that it does not delay an answer.
    post_receives();
    return true;
  }

  Arrivals receive() override {
    if (setup_.window > 1) post_receives();
    std::array<fi_cq_msg_entry, 64> entries;
    const ssize_t count = setup_.sleeping
                              ? fi_cq_sread(queue_, entries.data(), entries.size(), nullptr, -1)
                              : fi_cq_read(queue_, entries.data(), entries.size());
    if (count == -FI_EAGAIN) return {};
    check_fabric(count, "fi_cq_read");
    Arrivals arrived;
    for (const auto& entry : std::span{entries}.first(count)) {
      if ((entry.flags & FI_RECV) != 0) arrived.add(entry.len);
    }
    used_ += arrived.total();
    return arrived;
  }

 private:
  void listen(fi_info* info) {
    fid_pep* listener = nullptr;
    check_fabric(fi_passive_ep(fabric_, info, &listener, nullptr), "fi_passive_ep");
    check_fabric(fi_pep_bind(listener, &events_->fid, 0), "fi_pep_bind");
    check_fabric(fi_listen(listener), "fi_listen");
    std::array<std::byte, 128> address{};
    std::size_t size = address.size();
    check_fabric(fi_getname(&listener->fid, address.data(), &size), "fi_getname");
    setup_.side.tell(address.data(), size);
  }

  fi_info* await(std::uint32_t expected) {
    fi_eq_cm_entry entry{};
    std::uint32_t event = 0;
    check_fabric(fi_eq_sread(events_, &event, &entry, sizeof entry, 10000, 0), "fi_eq_sread");
    if (event != expected) throw std::runtime_error{"an unexpected connection event"};
    return entry.info;
  }

  void open_endpoint(fi_info* info) {
    inject_bytes_ = info->tx_attr->inject_size;
    fid_domain* domain = nullptr;
    check_fabric(fi_domain(fabric_, info, &domain, nullptr), "fi_domain");
    fi_cq_attr queue{};
    queue.size = 4096;
    queue.format = FI_CQ_FORMAT_MSG;
    queue.wait_obj = setup_.sleeping ? FI_WAIT_UNSPEC : FI_WAIT_NONE;
    check_fabric(fi_cq_open(domain, &queue, &queue_, nullptr), "fi_cq_open");
    check_fabric(fi_endpoint(domain, info, &endpoint_, nullptr), "fi_endpoint");
    check_fabric(fi_ep_bind(endpoint_, &events_->fid, 0), "fi_ep_bind");
    check_fabric(fi_ep_bind(endpoint_, &queue_->fid, FI_SEND | FI_RECV), "fi_ep_bind");
    check_fabric(fi_enable(endpoint_), "fi_enable");
  }

  // As many as the endpoint's queue holds, which can be fewer than the window.
  void post_receives() {
    const auto bytes = setup_.incoming;
    for (; used_ != 0; --used_) {
      const ssize_t result = fi_recv(endpoint_, bytes.data(), bytes.size(), nullptr, 0, nullptr);
      if (result == -FI_EAGAIN) return;
      check_fabric(result, "fi_recv");
    }
  }

  Setup setup_;
  fid_fabric* fabric_ = nullptr;
  fid_eq* events_ = nullptr;
  fid_cq* queue_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  std::size_t inject_bytes_ = 0, used_ = setup_.window;
};

}  // namespace

std::unique_ptr<Channel> open_fabric_channel(const Setup& setup) {
  return std::make_unique<FabricChannel>(setup);
}

std::string fabric_version() {
  return std::to_string(FI_MAJOR(fi_version())) + "." + std::to_string(FI_MINOR(fi_version()));
}

}  // namespace bench
