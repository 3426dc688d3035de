#include "comm-gloo/lane.hpp"

#include <flexdist/comm_plugin.h>

#include <algorithm>
#include <cstring>

#include "comm-gloo/sockets.hpp"
#include "common/plugin.hpp"

namespace fd::gloo_comm {
namespace {

// Room for 64 KiB and the core's header. Only the pages that letters reach take memory.
constexpr size_t kLongestLetter = size_t{65} << 10;
constexpr size_t kInboxes = 8;

struct Envelope {
  uint64_t number;
  uint64_t bytes;
};

}  // namespace

Lane::Inbox::Inbox(gloo::Context& context)
    : transfer(context),
      bytes(std::make_unique_for_overwrite<std::byte[]>(sizeof(Envelope) + kLongestLetter)) {}

Lane::Lane(gloo::Context& context, bool receives, int peer, int channel)
    : context_(context),
      receives_(receives),
      peer_(peer),
      channel_(static_cast<uint64_t>(channel)) {
  for (size_t i = 0; i < kInboxes && receives; ++i) {
    inboxes_.push_back(std::make_unique<Inbox>(context));
  }
}

// Several at a time, since Gloo tells the peer of each.
void Lane::open_inboxes() {
  if (!receives_ || open_ > kInboxes / 4) return;
  const Cork cork(context_, peer_);
  for (; open_ < kInboxes; ++open_) {
    Inbox& inbox = *inboxes_[open_];
    inbox.full = false;
    inbox.transfer.start(true, peer_, channel_, inbox.bytes.get(),
                         sizeof(Envelope) + kLongestLetter);
  }
}

void Lane::start(Message& message, std::span<std::byte> data) {
  message.lane = this;
  message.data = data;
  message.number = ++messages_;
  message.done = false;
  message.in_gloo = !receives_ || data.size() > kLongestLetter;
  if (receives_) expecting_.push_back(&message);
  open_inboxes();
  if (data.size() > kLongestLetter) {
    const uint64_t slot = message.number * FD_COMM_CHANNELS + channel_;
    message.transfer.start(receives_, peer_, slot, data.data(), data.size());
  } else if (!receives_) {
    const Envelope envelope{message.number, data.size()};
    const auto header = std::as_bytes(std::span(&envelope, 1));
    message.letter.assign(header.begin(), header.end());
    message.letter.insert(message.letter.end(), data.begin(), data.end());
    const Cork cork(context_, peer_);  // Gloo writes a notice before the data.
    message.transfer.start(false, peer_, channel_, message.letter.data(), message.letter.size());
  }
}

void Lane::deliver_letters() {
  while (!expecting_.empty()) {
    Inbox& inbox = *inboxes_.front();
    if (!inbox.full && !inbox.transfer.finish()) return;
    inbox.full = true;
    Envelope envelope{};
    std::memcpy(&envelope, inbox.bytes.get(), sizeof envelope);
    const auto found = std::ranges::find(expecting_, envelope.number, &Message::number);
    if (found == expecting_.end()) return;  // Its receive has not been posted yet.
    Message& message = **found;
    if (envelope.bytes > std::min(message.data.size(), kLongestLetter)) {
      throw plugin::Error(FD_ERR_MISMATCH, "a message from rank " + std::to_string(peer_) +
                                               " is longer than its receive");
    }
    std::copy_n(inbox.bytes.get() + sizeof envelope, envelope.bytes, message.data.data());
    message.done = true;
    expecting_.erase(found);
    std::rotate(inboxes_.begin(), inboxes_.begin() + 1, inboxes_.end());
    --open_;
    open_inboxes();
  }
}

bool Lane::advance(Message& message) {
  if (!message.done && message.in_gloo && message.transfer.finish()) {
    message.in_gloo = false;
    message.done = true;
    std::erase(expecting_, &message);
  }
  if (!message.done) deliver_letters();
  return message.done;
}

const Transfer& Lane::awaited(const Message& message) const {
  return message.in_gloo ? message.transfer : inboxes_.front()->transfer;
}

}  // namespace fd::gloo_comm
