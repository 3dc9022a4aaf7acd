#pragma once

#include <array>
#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream_base.hpp>
#include <string_view>

namespace lockstep::futures {

/// TLS 1.3 in which each end proves to the other that it has the secret. No certificate is offered
/// or trusted, so a handshake cannot succeed in any other way. It must outlive the handshakes.
class Tls {
 public:
  using Role = boost::asio::ssl::stream_base::handshake_type;

  Tls(std::string_view secret, Role role);
  Tls(const Tls&) = delete;
  Tls& operator=(const Tls&) = delete;
  ~Tls();

  boost::asio::ssl::context& context() { return context_; }
  [[nodiscard]] Role role() const { return role_; }

  /// Whether a handshake ended so because the two secrets differ.
  static bool is_wrong_secret(const boost::system::error_code& error);

 private:
  static unsigned copy_key(const SSL* connection, unsigned char* key, unsigned room);

  Role role_;
  std::array<unsigned char, 32> key_{};
  boost::asio::ssl::context context_{boost::asio::ssl::context::tlsv13};
};

}  // namespace lockstep::futures
