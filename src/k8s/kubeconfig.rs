//! The few things that muster reads from a host's kubeconfig, or changes in it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::config::tree;

/// A kubeconfig as k0s and the kubelet write them: with one cluster and one user.
#[derive(Clone)]
pub struct Kubeconfig(Value);

const SERVER: &str = "/clusters/0/cluster/server";
const AUTHORITY: &str = "/clusters/0/cluster/certificate-authority-data";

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

    /// The certificates of the CAs that it trusts, in PEM.
    pub fn authority(&self) -> Option<String> {
        String::from_utf8(BASE64_STANDARD.decode(self.text(AUTHORITY)?).ok()?).ok()
    }

    pub fn token(&self) -> Option<&str> {
        self.text("/users/0/user/token")
    }

    fn replace(&mut self, pointer: &str, text: &str) {
        if let Some(old) = self.0.pointer_mut(pointer) {
            *old = text.into();
        }
    }

    pub fn set_server(&mut self, server: &str) {
        self.replace(SERVER, server);
    }

    pub fn set_authority(&mut self, pem: &str) {
        self.replace(AUTHORITY, &BASE64_STANDARD.encode(pem));
    }

    pub fn to_yaml(&self) -> String {
        tree::to_yaml(&self.0)
    }
}
