//! The deprecated APIs that clients have asked an API server for since it started.

const METRIC: &str = "apiserver_requested_deprecated_apis{";

/// One that a later Kubernetes no longer serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeprecatedApi {
    /// The first minor version without it.
    pub removed_in: u32,
    /// As kubectl takes it: `flowschemas.v1beta3.flowcontrol.apiserver.k8s.io`.
    pub name: String,
}

impl DeprecatedApi {
    /// From a line of the API server's metrics.
    pub fn parse(line: &str) -> Option<Self> {
        let (labels, _) = line.strip_prefix(METRIC)?.split_once('}')?;
        let label = |name: &str| {
            let mut pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
            Some(pairs.find(|(key, _)| *key == name)?.1.trim_matches('"'))
        };
        let name = format!(
            "{}.{}.{}",
            label("resource")?,
            label("version")?,
            label("group")?
        );
        Some(Self {
            removed_in: label("removed_release")?.strip_prefix("1.")?.parse().ok()?,
            name: name.trim_end_matches('.').to_owned(),
        })
    }
}
