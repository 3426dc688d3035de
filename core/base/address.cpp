#include "base/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/un.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <memory>

#include "base/error.hpp"
#include "base/os.hpp"

namespace fd::net {
namespace {

std::string default_route_interface() {
  for (const std::string& line : split(read_small_file("/proc/thread-self/net/route"), '\n')) {
    const std::vector<std::string> fields = split(line, '\t');
    if (fields.size() > 1 && fields[1] == "00000000") return fields[0];
  }
  return "";
}

int prefix_bits_of(const sockaddr* mask, int family) {
  if (family == AF_INET) {
    return std::popcount(reinterpret_cast<const sockaddr_in*>(mask)->sin_addr.s_addr);
  }
  int bits = 0;
  for (const uint8_t byte : reinterpret_cast<const sockaddr_in6*>(mask)->sin6_addr.s6_addr) {
    bits += std::popcount(byte);
  }
  return bits;
}

}  // namespace

Address::Address(const sockaddr* address, socklen_t size) : size_(size) {
  std::memcpy(&storage_, address, size);
  // A dual-stack listener reports its IPv4 peers in IPv6's form.
  const auto six = *reinterpret_cast<const sockaddr_in6*>(&storage_);
  if (family() == AF_INET6 && IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) {
    sockaddr_in four{.sin_family = AF_INET, .sin_port = six.sin6_port};
    std::memcpy(&four.sin_addr, six.sin6_addr.s6_addr + 12, 4);
    std::memcpy(&storage_, &four, sizeof four);
    size_ = sizeof four;
  }
}

std::optional<Address> Address::numeric(const std::string& host, int port) {
  sockaddr_in four{.sin_family = AF_INET, .sin_port = htons(port)};
  if (inet_pton(AF_INET, host.c_str(), &four.sin_addr) == 1) {
    return Address(reinterpret_cast<sockaddr*>(&four), sizeof four);
  }
  sockaddr_in6 six{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  if (inet_pton(AF_INET6, host.c_str(), &six.sin6_addr) == 1) {
    return Address(reinterpret_cast<sockaddr*>(&six), sizeof six);
  }
  return std::nullopt;
}

std::vector<Address> Address::resolve(const std::string& host, int port) {
  if (const auto address = numeric(host, port)) return {*address};
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), cat(port).c_str(), &hints, &found)) {
    fail(FD_ERR_CONFIG, "can't resolve the host name '", host, "': ", gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  std::vector<Address> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
      if (entry->ai_family == family) addresses.emplace_back(entry->ai_addr, entry->ai_addrlen);
    }
  }
  return addresses;
}

Address Address::private_name(const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return {reinterpret_cast<sockaddr*>(&address),
          static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length)};
}

std::string_view Address::ip_bytes() const {
  const auto* base = reinterpret_cast<const char*>(&storage_);
  if (family() == AF_INET) return {base + offsetof(sockaddr_in, sin_addr), 4};
  if (family() == AF_INET6) return {base + offsetof(sockaddr_in6, sin6_addr), 16};
  return {};
}

int Address::port() const {
  static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));
  uint16_t port = 0;
  if (family() == AF_UNIX) return 0;
  std::memcpy(&port, reinterpret_cast<const char*>(&storage_) + offsetof(sockaddr_in, sin_port), 2);
  return ntohs(port);
}

std::string Address::host() const {
  char text[INET6_ADDRSTRLEN] = "";
  if (!ip_bytes().empty()) inet_ntop(family(), ip_bytes().data(), text, sizeof text);
  return text;
}

std::string Address::text() const {
  return family() == AF_UNIX ? "a private socket of this host" : endpoint_text(host(), port());
}

bool Address::is_local_only() const {
  return family() == AF_UNIX || host().starts_with("127.") || host() == "::1";
}

bool Address::shares_prefix(const Address& other, int bits) const {
  const std::string_view mine = ip_bytes();
  const std::string_view theirs = other.ip_bytes();
  if (mine.size() != theirs.size() || bits > std::ssize(mine) * 8) return false;
  for (int bit = 0; bit < bits; ++bit) {
    if (((mine[bit / 8] ^ theirs[bit / 8]) & (0x80 >> bit % 8)) != 0) return false;
  }
  return true;
}

std::string endpoint_text(const std::string& host, int port) {
  return host.find(':') == std::string::npos ? cat(host, ':', port) : cat('[', host, "]:", port);
}

bool Subnet::contains(const std::string& other) const {
  const auto mine = Address::numeric(address);
  const auto theirs = Address::numeric(other);
  return mine && theirs && mine->shares_prefix(*theirs, prefix_bits);
}

std::vector<Interface> interfaces() {
  ifaddrs* found = nullptr;
  // Some sandboxes refuse the netlink socket that this takes. One host needs no interface.
  if (getifaddrs(&found) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(found, freeifaddrs);
  const std::string routed = default_route_interface();
  std::vector<Interface> list;
  for (const int family : {AF_INET, AF_INET6}) {
    auto front = std::ssize(list);
    for (const ifaddrs* entry = found; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family) continue;
      if (entry->ifa_netmask == nullptr || (entry->ifa_flags & IFF_UP) == 0) continue;
      const socklen_t size = family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
      const std::string host = Address(entry->ifa_addr, size).host();
      if (host.starts_with("fe80:") || host.starts_with("169.254.")) continue;
      list.insert(routed == entry->ifa_name ? list.begin() + front++ : list.end(),
                  {entry->ifa_name,
                   {host, prefix_bits_of(entry->ifa_netmask, family)},
                   (entry->ifa_flags & IFF_LOOPBACK) != 0});
    }
  }
  return list;
}

}  // namespace fd::net
