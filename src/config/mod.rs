//! From `k0sctl.yaml` to a validated [`Cluster`].
//!
//! Text is decoded (`source`), has its variables filled in (`subst`), is parsed with positions
//! (`tree`), has its groups written out (`groups`), is checked against the schema of the types in `file` (`shape`), and then given meaning
//! (`cluster`, `host`, `uploads`, `options`). Each step reports all the faults it finds.

mod airgap;
mod cluster;
mod connection;
pub mod diagnostic;
pub mod file;
pub mod groups;
mod hooks;
mod host;
mod host_flags;
mod host_k0s_yaml;
mod host_name;
mod k0s_yaml;
mod limits;
mod manifests;
mod misplaced;
mod mistakes;
mod model;
mod options;
mod preflight;
mod proxy;
mod recipient;
mod registries;
pub mod select;
mod shape;
pub mod source;
pub mod subst;
mod template;
pub mod tree;
mod unready;
mod unset;
mod uploads;
mod values;
mod via;

pub use diagnostic::{Diagnostic, Invalid, Place};
pub use hooks::HookPoint;
pub use host_name::HostName;
pub use model::*;
pub use preflight::PreflightCheck;
pub use recipient::Recipient;
use source::SourceText;
pub use unready::wrapping;

use crate::k0s::Version;

/// Where k0s.yaml stands in the file.
pub const K0S_YAML: [&str; 3] = ["spec", "k0s", "config"];

/// What a load depends on besides the files.
pub struct LoadContext<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    /// Overrides `spec.k0s.version`.
    pub version: Option<Version>,
}

impl LoadContext<'_> {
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

fn read(sources: &[SourceText], context: &LoadContext) -> Result<Loaded, Invalid> {
    let mut found = diagnostic::Diagnostics::default();
    let mut documents = Vec::new();
    let mut variables = cluster::Variables::default();
    for source in sources {
        documents.extend(cluster::Document::all_in(
            source,
            context,
            &mut variables,
            &mut found,
        ));
    }
    let cluster = if found.has_errors() {
        None
    } else {
        cluster::build(sources, &documents, variables, context, &mut found)
    };
    match cluster {
        Some(cluster) if !found.has_errors() => Ok(Loaded {
            cluster,
            warnings: found.sorted(),
        }),
        _ => {
            let mut diagnostics = found.sorted();
            template::explain(sources, &mut diagnostics);
            Err(Invalid(diagnostics))
        }
    }
}

fn errors(attempt: &Result<Loaded, Invalid>) -> Vec<&str> {
    let all = attempt
        .as_ref()
        .err()
        .into_iter()
        .flat_map(|invalid| &invalid.0);
    all.filter(|diagnostic| diagnostic.fatal)
        .map(|diagnostic| diagnostic.message.as_str())
        .collect()
}

pub fn load(sources: &[SourceText], context: &LoadContext) -> Result<Loaded, Invalid> {
    let attempt = read(sources, context);
    if attempt.is_ok() {
        return attempt;
    }
    // Spaces that only look plain cause errors which say nothing of them.
    let mut found = diagnostic::Diagnostics::default();
    for (position, source) in sources.iter().enumerate() {
        let Some(plain) = unready::with_plain_spaces(source) else {
            continue;
        };
        let mut retyped = sources.to_vec();
        retyped[position] = plain;
        if errors(&read(&retyped, context)) != errors(&attempt) {
            unready::report_false_spaces(source, &mut found);
        }
    }
    if found.has_errors() {
        return Err(Invalid(found.sorted()));
    }
    attempt
}

#[cfg(test)]
pub mod tests;
