// A reliable datagram endpoint of libfabric, which is what ulnet's ofi driver runs on. The option
// `provider` names a provider that needs no registration. Nothing is torn down.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#include <array>
#include <cstring>
#include <stdexcept>

#include "tests/bench/tcp/channel.hpp"

namespace bench {
namespace {

class DatagramChannel final : public Channel {
 public:
  explicit DatagramChannel(const Setup& setup) : setup_(setup) {
    fi_info* info = find_provider(setup.tunables.at("provider"));
    inject_bytes_ = info->tx_attr->inject_size;
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_av* addresses = nullptr;
    fi_av_attr table{};
    fi_cq_attr queue{};
    queue.size = 4096;
    queue.format = FI_CQ_FORMAT_MSG;
    queue.wait_obj = setup.sleeping ? FI_WAIT_UNSPEC : FI_WAIT_NONE;
    check(fi_fabric(info->fabric_attr, &fabric, nullptr), "fi_fabric");
    check(fi_domain(fabric, info, &domain, nullptr), "fi_domain");
    check(fi_av_open(domain, &table, &addresses, nullptr), "fi_av_open");
    check(fi_cq_open(domain, &queue, &queue_, nullptr), "fi_cq_open");
    check(fi_endpoint(domain, info, &endpoint_, nullptr), "fi_endpoint");
    check(fi_ep_bind(endpoint_, &addresses->fid, 0), "fi_ep_bind");
    check(fi_ep_bind(endpoint_, &queue_->fid, FI_SEND | FI_RECV), "fi_ep_bind");
    check(fi_enable(endpoint_), "fi_enable");

    std::array<std::byte, 128> address{};
    std::size_t size = address.size();
    check(fi_getname(&endpoint_->fid, address.data(), &size), "fi_getname");
    setup.side.tell(address.data(), address.size());
    check(fi_av_insert(addresses, setup.side.hear().data(), 1, &peer_, 0, nullptr), "fi_av_insert");
    post_receives();
  }

  bool send(std::size_t size_bytes) override {
    const void* data = setup_.outgoing.data();
    const ssize_t result = size_bytes <= inject_bytes_
                               ? fi_inject(endpoint_, data, size_bytes, peer_)
                               : fi_send(endpoint_, data, size_bytes, nullptr, peer_, nullptr);
    has_room_ = result != -FI_EAGAIN;
    if (!has_room_) return false;
    check(result, "fi_send");
    post_receives();  // Left for now, so that it does not delay an answer.
    return true;
  }

  Arrivals receive() override {
    if (setup_.window > 1) post_receives();
    std::array<fi_cq_msg_entry, 64> entries;
    const ssize_t count = setup_.sleeping && has_room_
                              ? fi_cq_sread(queue_, entries.data(), entries.size(), nullptr, -1)
                              : fi_cq_read(queue_, entries.data(), entries.size());
    if (count == -FI_EAGAIN) return {};
    check(count, "fi_cq_read");
    Arrivals arrived;
    for (const auto& entry : std::span{entries}.first(count)) {
      if ((entry.flags & FI_RECV) != 0) arrived.add(entry.len);
    }
    used_ += arrived.total();
    return arrived;
  }

 private:
  static void check(ssize_t result, const std::string& call) {
    if (result < 0) throw std::runtime_error{call + ": " + fi_strerror(static_cast<int>(-result))};
  }

  // The provider's own endpoint if it has one, and not ofi_rxm over it.
  fi_info* find_provider(const std::string& provider) const {
    fi_info* hints = fi_allocinfo();
    hints->caps = FI_MSG;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
    hints->fabric_attr->prov_name = strdup(provider.c_str());
    const char* node = provider == "shm" ? nullptr : setup_.address.c_str();
    fi_info* list = nullptr;
    check(
        fi_getinfo(FI_VERSION(1, 17), node, nullptr, node != nullptr ? FI_SOURCE : 0, hints, &list),
        "fi_getinfo");
    for (fi_info* each = list; each != nullptr; each = each->next) {
      if (provider == each->fabric_attr->prov_name) return each;
    }
    return list;
  }

  void post_receives() {
    const auto bytes = setup_.incoming;
    for (; used_ != 0; --used_) {
      check(fi_recv(endpoint_, bytes.data(), bytes.size(), nullptr, FI_ADDR_UNSPEC, nullptr),
            "fi_recv");
    }
  }

  Setup setup_;
  fid_cq* queue_ = nullptr;
  fid_ep* endpoint_ = nullptr;
  fi_addr_t peer_ = 0;
  std::size_t inject_bytes_ = 0, used_ = setup_.window;
  bool has_room_ = true;
};

}  // namespace

std::unique_ptr<Channel> open_datagram_channel(const Setup& setup) {
  return std::make_unique<DatagramChannel>(setup);
}

}  // namespace bench
