//! TLS settings for the server and the client.
//!
//! These functions cover the usual cases. For client certificates, several names or another provider of
//! cryptography, build the configuration with [`rustls`] itself.
//!
//! ```no_run
//! use gmp::http::{Response, Server, tls};
//!
//! let config = tls::server_config(&std::fs::read("chain.pem")?, &std::fs::read("key.pem")?)?;
//! let server = Server::new(|_| Response::new("private".into())).tls(config);
//! server.serve(gmp::net::TcpListener::bind("127.0.0.1:8443")?)?;
//! # std::io::Result::Ok(())
//! ```

pub use rustls;

use crate::error::invalid_input;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use std::io;
use std::sync::Arc;

pub(crate) const ALPN_HTTP1: &[u8] = b"http/1.1";
pub(crate) const ALPN_HTTP2: &[u8] = b"h2";

/// A server's configuration, from the PEM text of its certificates, its own first, and of its private key.
///
/// # Errors
/// `InvalidInput` if either cannot be parsed, or the key is not the certificate's.
pub fn server_config(certificates_pem: &[u8], key_pem: &[u8]) -> io::Result<ServerConfig> {
    let chain = certificates(certificates_pem)?;
    let key = PrivateKeyDer::from_pem_slice(key_pem)
        .map_err(|error| invalid_input(format!("cannot read the private key: {error}")))?;
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = builder.and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    config.map_err(|error| invalid_input(format!("cannot use this certificate and key: {error}")))
}

/// A client's configuration that trusts the certificates in this PEM text, and no others.
///
/// # Errors
/// `InvalidInput` if they cannot be parsed.
pub fn client_config(roots_pem: &[u8]) -> io::Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(roots_pem)? {
        roots.add(certificate).map_err(invalid_input)?;
    }
    trusting(roots)
}

/// A client's configuration that trusts the system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`.
pub(crate) fn system_client_config() -> io::Result<ClientConfig> {
    let (found, mut roots) =
        (gmp_core::blocking(rustls_native_certs::load_native_certs), RootCertStore::empty());
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        let why =
            found.errors.first().map_or("install them, or set SSL_CERT_FILE".into(), ToString::to_string);
        return Err(io::Error::new(
            io::ErrorKind::NotFound,
            format!("the system has no root certificates: {why}"),
        ));
    }
    trusting(roots)
}

fn trusting(roots: RootCertStore) -> io::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder.map_err(invalid_input)?.with_root_certificates(roots).with_no_client_auth())
}

fn certificates(pem: &[u8]) -> io::Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(invalid_input("the PEM text holds no certificate")),
        found => found.map_err(|error| invalid_input(format!("cannot read a certificate: {error}"))),
    }
}

/// The provider that the program has installed, or else ring.
#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but builds in seconds with only a C compiler"
)]
fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default()
        .cloned()
        .unwrap_or_else(|| Arc::new(rustls::crypto::ring::default_provider()))
}
