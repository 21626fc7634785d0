//! HTTPS with a client certificate, to a server that listens on a host: the Kubernetes API or etcd.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::Semaphore;
use tower::util::BoxCloneSyncService;

use super::HostError;
use super::error::within;
use super::launcher::Launcher;
use super::transport::Stream;
use crate::facts::Endpoint;
use crate::text::causes;

/// Requests under way at once. Without forwarding each needs a session, and sshd allows ten.
const IN_FLIGHT: usize = 5;

type Connector = BoxCloneSyncService<http::Uri, TokioIo<Tunnel>, HostError>;
type Client = hyper_util::client::legacy::Client<HttpsConnector<Connector>, Full<Bytes>>;

/// A request, without the server that it is for.
#[derive(Clone)]
pub struct HttpRequest {
    pub method: http::Method,
    pub path: String,
    pub content_type: &'static str,
    /// The form of the answer.
    pub accept: &'static str,
    pub body: String,
    pub timeout: Duration,
}

/// A server's whole answer.
pub struct Response {
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub body: Vec<u8>,
}

type Tunnel = Box<dyn Stream>;

impl Connection for Tunnel {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

/// One host's clients, which keep their connections open between requests.
pub struct Clients {
    launcher: Arc<Launcher>,
    by_endpoint: Mutex<BTreeMap<Endpoint, Client>>,
    in_flight: Semaphore,
}

fn failed(error: impl std::error::Error + 'static) -> HostError {
    HostError::Request(causes(&error))
}

/// The cryptography of every TLS connection.
#[allow(
    deprecated,
    reason = "russh uses ring, and a second crypto library would double the build"
)]
pub fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn tls(endpoint: &Endpoint) -> Result<rustls::ClientConfig, HostError> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(endpoint.ca.as_bytes()).flatten(),
    );
    let chain = CertificateDer::pem_slice_iter(endpoint.certificate.as_bytes())
        .flatten()
        .collect();
    let key = PrivateKeyDer::from_pem_slice(endpoint.key.as_bytes()).map_err(failed)?;
    let provider = Arc::new(crypto());
    let builder = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(failed)?;
    builder
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key)
        .map_err(failed)
}

async fn connect(launcher: Arc<Launcher>, uri: http::Uri) -> Result<TokioIo<Tunnel>, HostError> {
    let address = match uri.host().unwrap_or_default() {
        // k0s listens on IPv4, and may leave `localhost` to mean ::1.
        "localhost" => "127.0.0.1",
        other => other.trim_matches(['[', ']']),
    };
    let stream = launcher
        .connect(address, uri.port_u16().unwrap_or(443))
        .await?;
    Ok(TokioIo::new(stream))
}

/// Kubernetes gives `Retry-After` in seconds.
fn retry_after(headers: &http::HeaderMap) -> Option<Duration> {
    let seconds = headers
        .get(http::header::RETRY_AFTER)?
        .to_str()
        .ok()?
        .parse()
        .ok()?;
    Some(Duration::from_secs(seconds))
}

async fn exchange(
    client: Client,
    message: http::Request<Full<Bytes>>,
) -> Result<Response, HostError> {
    let (head, body) = client.request(message).await.map_err(failed)?.into_parts();
    Ok(Response {
        status: head.status.as_u16(),
        retry_after: retry_after(&head.headers),
        body: body.collect().await.map_err(failed)?.to_bytes().into(),
    })
}

impl Clients {
    pub fn new(launcher: Arc<Launcher>) -> Self {
        Self {
            launcher,
            by_endpoint: Mutex::default(),
            in_flight: Semaphore::new(IN_FLIGHT),
        }
    }

    fn build(&self, endpoint: &Endpoint) -> Result<Client, HostError> {
        let launcher = self.launcher.clone();
        let connector =
            Connector::new(tower::service_fn(move |uri| connect(launcher.clone(), uri)));
        let https = HttpsConnectorBuilder::new()
            .with_tls_config(tls(endpoint)?)
            .https_only()
            .enable_http1();
        let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
        // In a burst the pool opens more connections than there are requests under way.
        builder.pool_max_idle_per_host(IN_FLIGHT);
        Ok(builder.build(https.wrap_connector(connector)))
    }

    fn client(&self, endpoint: &Endpoint) -> Result<Client, HostError> {
        let mut clients = self.by_endpoint.lock().expect("no holder panics");
        if !clients.contains_key(endpoint) {
            clients.insert(endpoint.clone(), self.build(endpoint)?);
        }
        Ok(clients[endpoint].clone())
    }

    pub async fn send(
        &self,
        endpoint: &Endpoint,
        request: &HttpRequest,
    ) -> Result<Response, HostError> {
        let client = self.client(endpoint)?;
        let message = http::Request::builder()
            .method(&request.method)
            .uri(format!(
                "{}{}",
                endpoint.url.trim_end_matches('/'),
                request.path
            ))
            .header("content-type", request.content_type)
            .header("accept", request.accept)
            .header("user-agent", "muster")
            .body(Full::from(request.body.clone()))
            .map_err(failed)?;
        let _permit = self.in_flight.acquire().await;
        within("the request", request.timeout, exchange(client, message)).await?
    }
}
