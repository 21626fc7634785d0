//! The few things that muster reads from a host's kubeconfig, or changes in it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::config::tree;

/// A kubeconfig as k0s and the kubelet write them: with one cluster and one user.
#[derive(Clone)]
pub struct Kubeconfig(Value);

const SERVER: &str = "/clusters/0/cluster/server";

impl Kubeconfig {
    /// Text that is not YAML gives one that has nothing.
    pub fn parse(text: &str) -> Self {
        Self(tree::value(text).unwrap_or_default())
    }

    fn text(&self, pointer: &str) -> Option<&str> {
        self.0.pointer(pointer)?.as_str()
    }

    pub fn server(&self) -> Option<&str> {
        self.text(SERVER)
    }

    /// The CA's certificate, in PEM.
    pub fn authority(&self) -> Option<Vec<u8>> {
        let encoded = self.text("/clusters/0/cluster/certificate-authority-data")?;
        BASE64_STANDARD.decode(encoded).ok()
    }

    pub fn token(&self) -> Option<&str> {
        self.text("/users/0/user/token")
    }

    /// Its YAML, with another server.
    pub fn with_server(&self, server: &str) -> String {
        let mut config = self.0.clone();
        if let Some(old) = config.pointer_mut(SERVER) {
            *old = server.into();
        }
        tree::to_yaml(&config)
    }
}
