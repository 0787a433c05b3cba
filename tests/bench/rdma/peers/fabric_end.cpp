// libfabric's verbs provider: a connected endpoint, its thinnest, or tagged messages through RxM.
// Both inject, so that a send has no completion.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <cstring>
#include <stdexcept>

#include "end.hpp"

namespace rdma_peers {
namespace {

using FabricName = std::array<std::byte, 128>;

void check_fabric(ssize_t result, const char* call) {
  if (result >= 0) return;
  throw std::runtime_error{std::string{call} + ": " + fi_strerror(static_cast<int>(-result))};
}

FabricName name_of(fid& object) {
  FabricName name{};
  std::size_t size = name.size();
  check_fabric(fi_getname(&object, name.data(), &size), "fi_getname");
  return name;
}

class FabricEnd final : public End {
 public:
  FabricEnd(const std::string& address, bool tagged) : tagged_(tagged) {
    fi_info* hints = fi_allocinfo();
    hints->caps = tagged ? FI_TAGGED : FI_MSG;
    hints->mode = FI_RX_CQ_DATA;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = tagged ? FI_EP_RDM : FI_EP_MSG;
    hints->fabric_attr->prov_name = strdup(tagged ? "verbs;ofi_rxm" : "verbs");
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    check_fabric(fi_getinfo(FI_VERSION(1, 17), address.c_str(), "0", FI_SOURCE, hints, &info_),
                 "fi_getinfo");
    check_fabric(fi_fabric(info_->fabric_attr, &fabric_, nullptr), "fi_fabric");
    if (tagged) {
      open_endpoint(info_);
      return;
    }
    fi_eq_attr events{};
    events.wait_obj = FI_WAIT_UNSPEC;
    check_fabric(fi_eq_open(fabric_, &events, &events_, nullptr), "fi_eq_open");
  }

  void learn_address(const FabricEnd& peer) {
    check_fabric(
        fi_av_insert(addresses_, name_of(peer.endpoint_->fid).data(), 1, &peer_, 0, nullptr),
        "fi_av_insert");
  }

  void connect(FabricEnd& server) {
    fid_pep* listener = nullptr;
    check_fabric(fi_passive_ep(server.fabric_, server.info_, &listener, nullptr), "fi_passive_ep");
    check_fabric(fi_pep_bind(listener, &server.events_->fid, 0), "fi_pep_bind");
    check_fabric(fi_listen(listener), "fi_listen");
    const FabricName name = name_of(listener->fid);
    info_->dest_addrlen = info_->src_addrlen;
    info_->dest_addr = std::memcpy(std::malloc(name.size()), name.data(), name.size());
    open_endpoint(info_);
    check_fabric(fi_connect(endpoint_, name.data(), nullptr, 0), "fi_connect");
    // The handshake moves only while both sides read their events.
    for (int tries = 1000; !connected_ || !server.connected_; --tries) {
      if (tries == 0) throw std::runtime_error{"libfabric did not connect"};
      take_event();
      server.take_event();
    }
  }

  std::size_t send(std::size_t messages) override {
    for (std::size_t sent = 0; sent < messages; ++sent) {
      const ssize_t result = tagged_
                                 ? fi_tinject(endpoint_, outgoing.data(), message_bytes, peer_, 0)
                                 : fi_inject(endpoint_, outgoing.data(), message_bytes, 0);
      if (result == -FI_EAGAIN) return sent;
      check_fabric(result, "fi_inject");
    }
    return messages;
  }

  bool poll() override {
    std::array<fi_cq_entry, burst> entries;
    const ssize_t count = fi_cq_read(queue_, entries.data(), entries.size());
    if (count == -FI_EAGAIN) return false;
    check_fabric(count, "fi_cq_read");
    received += count;
    post_receives(count);
    return true;
  }

 private:
  void take_event() {
    fi_eq_cm_entry entry{};
    std::uint32_t event = 0;
    const ssize_t result = fi_eq_sread(events_, &event, &entry, sizeof entry, 20, 0);
    if (result == -FI_EAGAIN || result == -FI_ETIMEDOUT) return;
    check_fabric(result, "fi_eq_sread");
    if (event == FI_CONNECTED) connected_ = true;
    if (event != FI_CONNREQ) return;
    open_endpoint(entry.info);
    check_fabric(fi_accept(endpoint_, nullptr, 0), "fi_accept");
  }

  void open_endpoint(fi_info* info) {
    fid_domain* domain = nullptr;
    check_fabric(fi_domain(fabric_, info, &domain, nullptr), "fi_domain");
    fi_cq_attr queue{};
    queue.size = 4096;
    queue.format = FI_CQ_FORMAT_CONTEXT;
    check_fabric(fi_cq_open(domain, &queue, &queue_, nullptr), "fi_cq_open");
    check_fabric(fi_endpoint(domain, info, &endpoint_, nullptr), "fi_endpoint");
    if (tagged_) {
      fi_av_attr table{};
      check_fabric(fi_av_open(domain, &table, &addresses_, nullptr), "fi_av_open");
    }
    check_fabric(fi_ep_bind(endpoint_, tagged_ ? &addresses_->fid : &events_->fid, 0),
                 "fi_ep_bind");
    check_fabric(fi_ep_bind(endpoint_, &queue_->fid, FI_SEND | FI_RECV), "fi_ep_bind");
    check_fabric(fi_enable(endpoint_), "fi_enable");
    fid_mr* region = nullptr;
    check_fabric(
        fi_mr_reg(domain, incoming.data(), message_bytes, FI_RECV, 0, 0, 0, &region, nullptr),
        "fi_mr_reg");
    key_ = fi_mr_desc(region);
    post_receives(2 * burst);
  }

  void post_receives(std::size_t count) {
    void* const room = incoming.data();
    for (; count != 0; --count) {
      check_fabric(tagged_
                       ? fi_trecv(endpoint_, room, message_bytes, key_, FI_ADDR_UNSPEC, 0, 0, this)
                       : fi_recv(endpoint_, room, message_bytes, key_, 0, this),
                   "fi_recv");
    }
  }

  const bool tagged_;
  bool connected_ = false;
  fi_info* info_ = nullptr;
  fid_fabric* fabric_ = nullptr;
  fid_eq* events_ = nullptr;
  fid_av* addresses_ = nullptr;
  fid_cq* queue_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  void* key_ = nullptr;
  fi_addr_t peer_ = 0;
};

}  // namespace

Ends open_fabric(const Addresses& addresses, bool tagged) {
  auto first = std::make_unique<FabricEnd>(addresses[0], tagged);
  auto second = std::make_unique<FabricEnd>(addresses[1], tagged);
  if (tagged) {
    first->learn_address(*second);
    second->learn_address(*first);
  } else {
    first->connect(*second);
  }
  return {std::move(first), std::move(second)};
}

std::string fabric_version() {
  return std::to_string(FI_MAJOR(fi_version())) + "." + std::to_string(FI_MINOR(fi_version()));
}

}  // namespace rdma_peers
