//! HTTPS with a client certificate, to a server that listens on a host: the Kubernetes API or etcd.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::{Body, ConfigExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Semaphore;

use super::HostError;
use super::shell::Launcher;
use super::transport::Stream;
use crate::text::causes;

/// Requests under way at once. Without forwarding each needs a session, and sshd allows ten.
const IN_FLIGHT: usize = 5;

/// A server as the host sees it, with PEM credentials.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub url: String,
    pub ca: String,
    pub certificate: String,
    pub key: String,
}

#[derive(Clone)]
pub struct Request {
    pub method: &'static str,
    pub path: String,
    pub content_type: &'static str,
    pub body: String,
    pub timeout: Duration,
}

pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
}

struct Tunnel(Box<dyn Stream>);

impl Connection for Tunnel {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl AsyncRead for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl AsyncWrite for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<std::io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<std::io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}

/// One host's clients, which keep their connections open between requests.
pub struct Clients {
    launcher: Arc<Launcher>,
    by_endpoint: Mutex<BTreeMap<Endpoint, kube::Client>>,
    in_flight: Semaphore,
}

fn failed(error: impl std::error::Error + 'static) -> HostError {
    HostError::Request(causes(&error))
}

impl Clients {
    pub fn new(launcher: Arc<Launcher>) -> Self {
        Self {
            launcher,
            by_endpoint: Mutex::default(),
            in_flight: Semaphore::new(IN_FLIGHT),
        }
    }

    fn build(&self, endpoint: &Endpoint) -> Result<kube::Client, HostError> {
        use rustls::pki_types::{CertificateDer, pem::PemObject};
        let mut config = kube::Config::new(endpoint.url.parse().map_err(failed)?);
        let roots = CertificateDer::pem_slice_iter(endpoint.ca.as_bytes()).flatten();
        config.root_cert = Some(roots.map(|root| root.to_vec()).collect());
        config.auth_info.client_certificate_data =
            Some(BASE64_STANDARD.encode(&endpoint.certificate));
        config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(&endpoint.key).into());
        let launcher = self.launcher.clone();
        let connector = tower::service_fn(move |uri: http::Uri| {
            let launcher = launcher.clone();
            Box::pin(async move {
                // k0s listens on IPv4, and may leave `localhost` to mean ::1.
                let address = uri.host().unwrap_or_default().trim_matches(['[', ']']);
                let address = if address == "localhost" {
                    "127.0.0.1"
                } else {
                    address
                };
                launcher
                    .connect(address, uri.port_u16().unwrap_or(443))
                    .await
                    .map(|stream| TokioIo::new(Tunnel(stream)))
            })
        });
        let https = config
            .rustls_https_connector_with_connector(connector)
            .map_err(failed)?;
        let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .build::<_, Body>(https);
        Ok(kube::Client::new(
            tower::ServiceBuilder::new()
                .layer(config.base_uri_layer())
                .service(client),
            "default",
        ))
    }

    fn client(&self, endpoint: &Endpoint) -> Result<kube::Client, HostError> {
        let mut clients = self.by_endpoint.lock().expect("no holder panics");
        if !clients.contains_key(endpoint) {
            clients.insert(endpoint.clone(), self.build(endpoint)?);
        }
        Ok(clients[endpoint].clone())
    }

    pub async fn send(
        &self,
        endpoint: &Endpoint,
        request: &Request,
    ) -> Result<Response, HostError> {
        let client = self.client(endpoint)?;
        let message = http::Request::builder()
            .method(request.method)
            .uri(&request.path);
        let message = message
            .header("content-type", request.content_type)
            .header("user-agent", "muster");
        let message = message
            .body(Body::from(request.body.clone().into_bytes()))
            .map_err(failed)?;
        let _turn = self.in_flight.acquire().await;
        let exchange = async {
            let response = client.send(message).await.map_err(failed)?;
            let status = response.status().as_u16();
            Ok(Response {
                status,
                body: response
                    .into_body()
                    .collect_bytes()
                    .await
                    .map_err(failed)?
                    .to_vec(),
            })
        };
        let timed_out = |_| HostError::TimedOut {
            step: "the request",
            after: request.timeout,
        };
        tokio::time::timeout(request.timeout, exchange)
            .await
            .map_err(timed_out)?
    }
}
