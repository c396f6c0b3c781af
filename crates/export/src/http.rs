//! What the sensor's HTTP clients have in common.

use ureq::{
    config::ConfigBuilder,
    tls::{Certificate, RootCerts, TlsConfig},
    typestate::AgentScope,
};

/// It trusts these authorities, or else the system's.
pub fn config(authorities: Option<Vec<Certificate<'static>>>) -> ConfigBuilder<AgentScope> {
    let authorities = authorities.unwrap_or_else(|| {
        let system = rustls_native_certs::load_native_certs().certs;
        system.iter().map(|certificate| Certificate::from_der(certificate).to_owned()).collect()
    });
    #[expect(deprecated, reason = "NATS uses ring too, and one provider is enough")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::from(authorities))
        .unversioned_rustls_crypto_provider(provider.into());
    let name = concat!("agent-sensor/", env!("CARGO_PKG_VERSION"));
    ureq::Agent::config_builder().tls_config(tls.build()).user_agent(name)
}
