//! The checks of a host that `--skip-preflight` can leave out.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One preflight check, by the name that the command line and errors use.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum PreflightCheck {
    Cgroups,
    Containerd,
    Daemonsets,
    Disk,
    Images,
    Leadership,
    Network,
    Ports,
    Rehearsal,
    Sysinfo,
}

impl fmt::Display for PreflightCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
