//! The rounds in which keys change, and what a plan asks for and does in them.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::config::HostId;
use crate::facts::InstallPaths;

/// What `muster rotate` replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rotation {
    SecretsKey,
    Cas {
        /// Whether it stops at the last point at which old kubeconfigs work.
        pauses: bool,
    },
    /// `--keep-key`.
    CaDates,
}

/// One round of a change of keys. Every host concerned has finished it before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum KeyRound {
    ReadWithNew,
    WriteWithNew,
    RewriteSecrets,
    TrustBothCas,
    SignTokens,
    RestartPods,
    SignWithNewCas,
    RejoinKubelets,
    DropOldCas,
    ExtendCas,
    CloseRotation,
}

impl KeyRound {
    /// Whether the nodes restart in it, and not the controllers.
    pub fn is_of_nodes(self) -> bool {
        matches!(self, Self::RestartPods | Self::RejoinKubelets)
    }
}

impl fmt::Display for KeyRound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ReadWithNew => "the controllers restart, and can read Secrets in the new way",
            Self::WriteWithNew => "the controllers restart, and write Secrets in the new way",
            Self::RewriteSecrets => {
                "every Secret is written again, and the controllers restart without the old way"
            }
            Self::TrustBothCas => "the controllers restart, and trust the new CAs too",
            Self::SignTokens => "the controllers restart, and sign tokens with the new key",
            Self::RestartPods => "each node is drained, and all its pods restart with the new CA",
            Self::SignWithNewCas => {
                "the controllers restart with certificates from the new CAs; old kubeconfigs stop working"
            }
            Self::RejoinKubelets => "each kubelet restarts with certificates from the new CA",
            Self::DropOldCas => {
                "the controllers restart, and refuse old certificates and service account tokens"
            }
            Self::ExtendCas => "the controllers restart with the extended CAs",
            Self::CloseRotation => "what is left of the old CAs is taken away",
        })
    }
}

/// Asks for new CAs, in the place of those that a controller has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewCas {
    pub host: HostId,
    pub paths: InstallPaths,
    /// By the controller's clock.
    pub now: i64,
    /// By the certificate's name in `pki`.
    pub lifetimes: Vec<(&'static str, Duration)>,
    pub keeps_keys: bool,
}

/// Has the API servers store every Secret as they write one now.
#[derive(Clone)]
pub struct Rewrite {
    /// How each value then begins.
    pub prefix: String,
    /// The controller whose etcd member is asked whether it does; absent with other storage.
    pub member: Option<HostId>,
}
