//! Where k0s and muster keep things on a host.

use crate::config::Host;
use crate::k0s;

/// muster's own directory on a host.
pub const STATE_DIR: &str = "/var/lib/muster";
/// Says that a maintenance run, which has not ended, has been through this host.
pub const MAINTAINED: &str = "/var/lib/muster/maintained";
pub const HISTORY_DIR: &str = "/var/lib/muster/history";

/// In place of the binary's path, has the host look for it.
const ON_PATH: &str = "k0s";

/// Where k0s is on a host, or is to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InstallPaths {
    pub service: &'static str,
    /// Absent for the distribution's usual place.
    pub binary: Option<String>,
    pub data_dir: String,
    pub kubelet_dir: String,
    pub config: String,
    pub token: String,
}

impl InstallPaths {
    /// The paths that the file gives a host.
    pub fn of(host: &Host) -> Self {
        let is_stated = host.install_path.is_some() || host.os.is_some();
        let binary = if host.finds_binary() {
            Some(ON_PATH)
        } else {
            is_stated.then(|| host.binary_path(""))
        };
        Self {
            service: host.role.service(),
            binary: binary.map(str::to_owned),
            data_dir: host.flags.data_dir().to_owned(),
            kubelet_dir: host.flags.kubelet_dir(),
            config: host.flags.config_path().to_owned(),
            token: host.token_path().to_owned(),
        }
    }

    /// The path of a file in k0s's `pki` directory.
    pub fn pki(&self, name: &str) -> String {
        format!("{}/pki/{name}", self.data_dir)
    }

    /// The kubelet's kubeconfig.
    pub fn kubelet_conf(&self) -> String {
        format!("{}/kubelet.conf", self.data_dir)
    }

    /// The certificate and key with which the kubelet serves.
    pub fn serving_certificate(&self) -> String {
        format!("{}/pki/kubelet-server-current.pem", self.kubelet_dir)
    }

    pub fn binary(&self) -> &str {
        self.binary.as_deref().unwrap_or(k0s::BINARY_PATH)
    }
}
