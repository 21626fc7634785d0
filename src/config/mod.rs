//! From `k0sctl.yaml` to a validated [`Cluster`].
//!
//! Text is decoded (`source`), has its variables filled in (`subst`), is parsed with positions
//! (`tree`), checked against the schema of the types in `file` (`shape`), and then given meaning
//! (`cluster`, `host`, `uploads`, `options`). Each step reports all the faults it finds.

mod cluster;
mod connection;
mod diagnostic;
pub mod file;
mod hooks;
mod host;
mod host_flags;
mod host_name;
pub mod inventory;
mod limits;
mod model;
mod options;
pub mod patch;
mod preflight;
pub mod select;
mod shape;
pub mod source;
mod subst;
pub mod tree;
mod uploads;
mod via;

pub use diagnostic::{Diagnostic, Invalid};
pub use hooks::HookPoint;
pub use host_name::HostName;
pub use model::*;
pub use options::{Drain, DrainStrategy, Options, Taint};
pub use preflight::PreflightCheck;
use source::Source;
pub use via::Via;

use crate::k0s::Version;

/// What a load depends on besides the files.
pub struct Context<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    /// Overrides `spec.k0s.version`.
    pub version: Option<Version>,
}

impl Context<'_> {
    pub fn from_environment(version: Option<Version>) -> Self {
        Self {
            variable: &|name| std::env::var(name).ok(),
            version,
        }
    }
}

/// A cluster, and what is suspect about its files.
pub struct Loaded {
    pub cluster: Cluster,
    pub warnings: Vec<Diagnostic>,
}

pub fn load(sources: &[Source], context: &Context) -> Result<Loaded, Invalid> {
    let mut found = diagnostic::Findings::default();
    let mut documents = Vec::new();
    for source in sources {
        documents.extend(cluster::Document::all_in(source, context, &mut found));
    }
    let cluster = if found.has_errors() {
        None
    } else {
        cluster::build(sources, &documents, context, &mut found)
    };
    match cluster {
        Some(cluster) if !found.has_errors() => Ok(Loaded {
            cluster,
            warnings: found.sorted(),
        }),
        _ => Err(Invalid(found.sorted())),
    }
}

#[cfg(test)]
pub mod tests;
