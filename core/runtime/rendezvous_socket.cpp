#include "runtime/rendezvous_socket.hpp"

#include <unistd.h>

#include <cmath>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "base/log.hpp"

namespace fd::rendezvous {
namespace {

constexpr double kKnockSeconds = 3;    // For a connection, and again for its greeting.
constexpr double kVerdictSeconds = 2;  // Past the deadline, for rank 0 to say who is missing.

uint64_t whole_milliseconds(double seconds) {
  return static_cast<uint64_t>(std::ceil(std::clamp(seconds, 0.0, 1e12) * 1000));
}

Message receive_message(const net::Socket& socket, size_t limit, double deadline) {
  const std::string header = socket.receive(kFrameHeaderBytes, deadline);
  const size_t rest = frame_size(header, limit) - header.size();
  return decode_frame(header + socket.receive(rest, std::max(deadline, now() + kKnockSeconds)));
}

// A name other than localhost may be loopback here, as 127.0.1.1 is on Debian, and yet be how the
// other hosts reach this one.
std::optional<net::Address> loopback_address(const std::string& host, int port) {
  const auto address = net::Address::numeric(lower(host) == "localhost" ? "127.0.0.1" : host, port);
  return address && address->is_local_only() ? address : std::nullopt;
}

class Visitor {
 public:
  Visitor(const Venue& venue, const Visit& visit) : venue_(venue), visit_(visit) {}

  // Rank 0 knocks too when the place is taken, in case another process claims to be rank 0.
  Members run() {
    const bool is_host = visit_.self.rank == 0;
    double warning = visit_.warning_time();
    for (Backoff backoff;; backoff.sleep(visit_.deadline)) {
      met_flexdist_ = false;
      for (const int port : venue_.hosts.empty() ? std::vector{0} : venue_.ports) {
        if (net::Socket listener = is_host ? listen(port) : net::Socket()) {
          return host_meeting(std::move(listener), venue_, visit_);
        }
        for (const net::Address& address : addresses(port)) {
          if (auto members = attend(address)) return std::move(*members);
        }
      }
      if (met_flexdist_) last_met_flexdist_ = now();
      const bool late = now() >= visit_.deadline;
      if (is_host && (late || now() > last_met_flexdist_ + kKnockSeconds)) {
        fail(FD_ERR_CONFIG, "rank 0 can't listen at ", venue_.text(), ", which another ",
             met_flexdist_ ? "group" : "program", " uses; choose another port (MASTER_PORT)");
      }
      if (late) throw missing_error(visit_, {0}, trouble());
      if (now() >= warning) {
        log(FD_LOG_WARN, "still waiting for rank 0 at ", trouble());
        warning = kNever;
      }
    }
  }

 private:
  [[nodiscard]] std::string trouble() const {
    return cat(venue_.text(), " (", problem_, ")", venue_.hint);
  }

  [[nodiscard]] net::Address private_address() const {
    return net::Address::private_name(cat("flexdist-", geteuid(), "-", venue_.meeting_id(visit_)));
  }

  [[nodiscard]] net::Socket listen(int port) const {
    if (venue_.hosts.empty()) return net::Socket::listen(private_address());
    const auto loopback = loopback_address(venue_.hosts[0], port);
    return loopback ? net::Socket::listen(*loopback) : net::Socket::listen_everywhere(port);
  }

  std::vector<net::Address> addresses(int port) {
    if (venue_.hosts.empty()) return {private_address()};
    std::vector<net::Address> all;
    for (const std::string& host : venue_.hosts) {
      if (const auto loopback = loopback_address(host, port)) return {*loopback};
      try {
        for (const net::Address& each : net::Address::resolve(host, port)) all.push_back(each);
      } catch (const Error& error) {
        // A cluster may publish a name only once its container runs, so this is not final.
        if (problem_.empty()) log(FD_LOG_WARN, error.what(), "; trying until the timeout");
        problem_ = error.what();
      }
    }
    return all;
  }

  // Nothing if it is worth trying again.
  std::optional<Members> attend(const net::Address& address) {
    net::Socket socket;
    Message answer;
    try {
      socket = net::Socket::connect(address, knock_deadline());
      answer = receive_message(socket, kMaxMessageBytes, knock_deadline());
      if (!is_our_greeting(answer)) return std::nullopt;
      Hello hello{visit_.token, whole_milliseconds(visit_.timeout_s),
                  whole_milliseconds(visit_.deadline - now()), visit_.self};
      learn_address(hello.member, socket);
      socket.send(encode_frame(hello), verdict_deadline());
      answer = receive_message(socket, kMaxMessageBytes, verdict_deadline());
    } catch (const Error& error) {
      if (error.status() == FD_ERR_CONFIG) throw;
      problem_ = error.what();
      return std::nullopt;
    }
    if (std::holds_alternative<Admission>(answer)) answer = await_verdict(socket);
    return visit_.conclude(std::move(answer));
  }

  bool is_our_greeting(const Message& message) {
    const auto* greeting = std::get_if<Greeting>(&message);
    met_flexdist_ = met_flexdist_ || greeting != nullptr;
    if (greeting == nullptr || greeting->meeting != venue_.meeting_id(visit_)) {
      problem_ = "another job, or a group with another name, meets there";
      return false;
    }
    if (greeting->version != kProtocolVersion) {
      fail(FD_ERR_CONFIG, "rank 0 speaks version ", greeting->version,
           " of the rendezvous, and this rank version ", kProtocolVersion,
           "; install the same flexdist on all hosts");
    }
    return true;
  }

  [[nodiscard]] Message await_verdict(const net::Socket& socket) const {
    try {
      return receive_message(socket, max_frame_bytes(visit_.self.size), verdict_deadline());
    } catch (const Error& error) {
      fail(error.status(), "lost rank 0 during the rendezvous at ", venue_.text(), ": ",
           error.what());
    }
  }

  [[nodiscard]] double verdict_deadline() const { return visit_.deadline + kVerdictSeconds; }
  [[nodiscard]] double knock_deadline() const {
    return std::min(now() + kKnockSeconds, verdict_deadline());
  }

  const Venue& venue_;
  const Visit& visit_;
  std::string problem_;  // Why the last attempt failed.
  bool met_flexdist_ = false;
  double last_met_flexdist_ = now();
};

}  // namespace

uint64_t Venue::meeting_id(const Visit& visit) const {
  const std::string both = cat(job.size(), ':', job, visit.name);
  return hash_bytes(both.data(), both.size());
}

std::string Venue::text() const {
  return hosts.empty() ? "this host's private socket" : net::endpoint_text(hosts[0], ports[0]);
}

Members meet_at(const Venue& venue, const Visit& visit) { return Visitor(venue, visit).run(); }

void learn_address(Member& member, const net::Socket& connection) {
  const net::Address address = connection.local_address();
  if (member.address.empty() && !address.is_local_only()) member.address = address.host();
}

}  // namespace fd::rendezvous
