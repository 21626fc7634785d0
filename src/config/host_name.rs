//! What a host is called in output.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A host's address, with its port where that is not 22. That alone tells hosts apart, and is what
/// JSON has. Text also shows the name of its Node, once that is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HostName {
    address: String,
    #[serde(skip)]
    own: Option<String>,
}

impl HostName {
    pub fn new(address: &str, port: Option<u16>) -> Self {
        let address = match port {
            None | Some(22) => address.to_owned(),
            Some(port) if address.contains(':') => format!("[{address}]:{port}"),
            Some(port) => format!("{address}:{port}"),
        };
        Self { address, own: None }
    }

    /// Adds the name that the host or its Node goes by.
    pub fn called(&self, own: &str) -> Self {
        Self {
            address: self.address.clone(),
            own: (!own.is_empty()).then(|| own.replace(char::is_control, "")),
        }
    }

    pub fn as_str(&self) -> &str {
        &self.address
    }

    pub fn own(&self) -> Option<&str> {
        self.own.as_deref()
    }
}

impl PartialEq for HostName {
    fn eq(&self, other: &Self) -> bool {
        self.address == other.address
    }
}

impl Eq for HostName {}

impl PartialOrd for HostName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for HostName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.address.cmp(&other.address)
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.own() {
            Some(own) if !own.eq_ignore_ascii_case(&self.address) => {
                f.pad(&format!("{own} ({})", self.address))
            }
            _ => f.pad(&self.address),
        }
    }
}
