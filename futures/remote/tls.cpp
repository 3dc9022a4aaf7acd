#include "futures/remote/tls.hpp"

#include <openssl/sha.h>

#include <algorithm>
#include <boost/asio/ssl/error.hpp>
#include <cstdio>

namespace lockstep::futures {
namespace {

/// Where a context keeps its `Tls`. Asio has taken the usual place.
int owner_index() {
  static const int index = SSL_CTX_get_ex_new_index(0, nullptr, nullptr, nullptr, nullptr);
  return index;
}

}  // namespace

Tls::Tls(std::string_view secret, Role role) : role_(role) {
  ::SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), key_.data());
  SSL_CTX* native = context_.native_handle();
  ::SSL_CTX_set_ex_data(native, owner_index(), this);
  // A key from these callbacks goes only with SHA-256.
  ::SSL_CTX_set_ciphersuites(native, "TLS_AES_128_GCM_SHA256");
  ::SSL_CTX_set_num_tickets(native, 0);
  // With nothing to verify against, this turns down a server that shows a certificate instead.
  if (role == Role::client) context_.set_verify_mode(boost::asio::ssl::verify_peer);
  ::SSL_CTX_set_psk_server_callback(
      native, [](SSL* connection, const char* /*identity*/, unsigned char* key, unsigned room) {
        return copy_key(connection, key, room);
      });
  ::SSL_CTX_set_psk_client_callback(
      native, [](SSL* connection, const char* /*hint*/, char* identity, unsigned identity_room,
                 unsigned char* key, unsigned room) {
        std::snprintf(identity, identity_room, "lockstep");
        return copy_key(connection, key, room);
      });
}

Tls::~Tls() { ::OPENSSL_cleanse(key_.data(), key_.size()); }

unsigned Tls::copy_key(const SSL* connection, unsigned char* key, unsigned room) {
  const auto& self =
      *static_cast<Tls*>(::SSL_CTX_get_ex_data(::SSL_get_SSL_CTX(connection), owner_index()));
  if (room < self.key_.size()) return 0;
  return static_cast<unsigned>(std::ranges::copy(self.key_, key).out - key);
}

/// Which of the two alerts a server sends depends on its version of OpenSSL.
bool Tls::is_wrong_secret(const boost::system::error_code& error) {
  const int reason = ERR_GET_REASON(error.value());
  return error.category() == boost::asio::error::get_ssl_category() &&
         (reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER ||
          reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR);
}

}  // namespace lockstep::futures
