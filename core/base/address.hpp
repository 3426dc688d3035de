// Socket addresses, and this host's interfaces.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <vector>

namespace fd::net {

class Address {
 public:
  Address() = default;
  Address(const sockaddr* address, socklen_t size);

  // Nothing if `host` is not an IPv4 or IPv6 address.
  static std::optional<Address> numeric(const std::string& host, int port = 0);
  // IPv4 first. Throws if there are none.
  static std::vector<Address> resolve(const std::string& host, int port);
  // In the abstract namespace: it needs no file, and vanishes with its socket.
  static Address private_name(const std::string& name);

  [[nodiscard]] const sockaddr* data() const {
    return reinterpret_cast<const sockaddr*>(&storage_);
  }
  [[nodiscard]] socklen_t size() const { return size_; }
  [[nodiscard]] int family() const { return storage_.ss_family; }
  [[nodiscard]] int port() const;
  [[nodiscard]] std::string host() const;  // Numeric; empty for a private name.
  [[nodiscard]] std::string text() const;
  // Loopback or private.
  [[nodiscard]] bool is_local_only() const;
  [[nodiscard]] bool shares_prefix(const Address& other, int bits) const;

 private:
  [[nodiscard]] std::string_view ip_bytes() const;

  sockaddr_storage storage_{};
  socklen_t size_ = 0;
};

// "host:port", with brackets round an IPv6 address.
std::string endpoint_text(const std::string& host, int port);

struct Subnet {
  std::string address;  // This host's.
  int prefix_bits = 0;

  [[nodiscard]] bool contains(const std::string& other) const;
};

struct Interface {
  std::string name;
  Subnet subnet;
  bool loopback = false;
};

// Those that are up, without link-local addresses. IPv4 comes first, and then the default route's.
std::vector<Interface> interfaces();

}  // namespace fd::net
