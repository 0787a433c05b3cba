// Takes the frames of one connection in their order and once, and hands on their records.
#pragma once

#include <map>

#include "lnd_ofi/data/reader.hpp"

namespace ulnet::ofi {

class Inbox {
 public:
  Inbox(WorkerState& worker, Session& session, FrameQueue& frames, Outbox& outbox, Reader& reader)
      : worker_(worker), session_(session), frames_(frames), outbox_(outbox), reader_(reader) {}

  // False if the peer has broken the protocol.
  bool take(const FrameHeader& header, std::span<const std::byte> records, lnd::Channel& channel);

 private:
  bool take_records(std::span<const std::byte> records, lnd::Channel& channel);
  bool take_record(FrameReader& record, lnd::Channel& channel);

  WorkerState& worker_;
  Session& session_;
  FrameQueue& frames_;
  Outbox& outbox_;
  Reader& reader_;
  std::map<std::uint32_t, std::vector<std::byte>> early_;  // Frames that passed an earlier one.
};

}  // namespace ulnet::ofi
