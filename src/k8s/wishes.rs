//! What a workload asks of a drain, by annotation.

use super::resources::Metadata;

pub const ANNOTATION: &str = "muster/drain";

/// What the annotations of Karpenter and the cluster autoscaler say where a pod is not to be disrupted.
const DO_NOT_DISRUPT: [(&str, &str); 3] = [
    ("karpenter.sh/do-not-disrupt", "true"),
    ("karpenter.sh/do-not-evict", "true"),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"),
];

/// One of the annotation's values, which commas separate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    /// No second copy may run.
    NoSurge,
    /// It is not evicted before it has ended, or has lost this wish.
    FinishFirst,
    /// Its `hostPath` volumes hold nothing that it needs on another node.
    IgnoreHostPaths,
}

fn words(metadata: &Metadata) -> impl Iterator<Item = &str> {
    let value = metadata.annotations.get(ANNOTATION).into_iter();
    let words = value.flat_map(|value| value.split(',')).map(str::trim);
    words.filter(|word| !word.is_empty())
}

impl Wish {
    pub const OF_PODS: &[Self] = &[Self::NoSurge, Self::FinishFirst, Self::IgnoreHostPaths];
    /// Those that a Deployment or a StatefulSet can make for all its pods.
    pub const OF_OWNERS: &[Self] = &[Self::NoSurge, Self::IgnoreHostPaths];

    pub fn word(self) -> &'static str {
        match self {
            Self::NoSurge => "no-surge",
            Self::FinishFirst => "finish-first",
            Self::IgnoreHostPaths => "ignore-host-paths",
        }
    }

    pub fn is_made_by(self, metadata: &Metadata) -> bool {
        words(metadata).any(|word| word == self.word())
    }
}

/// A value of the annotation that is none of the `known`.
pub fn unknown<'a>(metadata: &'a Metadata, known: &[Wish]) -> Option<&'a str> {
    words(metadata).find(|word| known.iter().all(|wish| wish.word() != *word))
}

/// Whether the pod asks autoscalers to leave it where it is.
pub fn shuns_disruption(metadata: &Metadata) -> bool {
    let mut marks = DO_NOT_DISRUPT.iter();
    marks.any(|(key, value)| {
        metadata
            .annotations
            .get(*key)
            .is_some_and(|own| own == value)
    })
}
