//! muster's part in the SSH handshake.

use std::sync::{Arc, OnceLock};

use russh::client::Session;
use russh::keys::PublicKeyOrCertificate;

use super::known_hosts::Trust;
use crate::host::transport;

/// Checks the server's host key during the handshake, and keeps its banner.
pub struct Verifier {
    pub trust: Arc<Trust>,
    pub banner: Arc<OnceLock<String>>,
}

/// Why a handshake failed: the protocol did, or the host key was refused.
#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error(transparent)]
    Ssh(#[from] russh::Error),
    #[error("{0}")]
    Refused(String),
}

impl russh::client::Handler for Verifier {
    type Error = DialError;

    async fn check_server_key(
        &mut self,
        offered: &PublicKeyOrCertificate,
    ) -> Result<bool, DialError> {
        self.trust.verify(offered).map_err(DialError::Refused)?;
        Ok(true)
    }

    async fn auth_banner(&mut self, banner: &str, _: &mut Session) -> Result<(), DialError> {
        self.banner
            .get_or_init(|| transport::last_words(banner.as_bytes()));
        Ok(())
    }
}
