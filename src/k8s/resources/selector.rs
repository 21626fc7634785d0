//! Selectors of pods and of nodes, and the rules of placement that are made of them.

use super::{Labels, Node};

fields! {
    Selector { pub match_labels: Labels, pub match_expressions: Vec<Requirement> }
    Requirement { pub key: String, pub operator: String, pub values: Vec<String> }
    NodeSelector { pub node_selector_terms: Vec<NodeSelectorTerm> }
    NodeSelectorTerm { pub match_expressions: Vec<Requirement>, pub match_fields: Vec<Requirement> }

    Affinity {
        pub node_affinity: NodeAffinity,
        pub pod_affinity: PodAffinity,
        pub pod_anti_affinity: PodAffinity,
    }
    NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Option<NodeSelector>,
    }
    PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        pub required: Vec<PodAffinityTerm>,
    }
    PodAffinityTerm {
        pub label_selector: Option<Selector>,
        pub namespaces: Vec<String>,
        pub namespace_selector: Option<Selector>,
        pub topology_key: String,
    }
    SpreadConstraint {
        pub label_selector: Option<Selector>,
        pub match_label_keys: Vec<String>,
        pub topology_key: String,
        pub max_skew: usize,
        pub min_domains: usize,
        pub when_unsatisfiable: String,
        pub node_affinity_policy: String,
        pub node_taints_policy: String,
    }
    Toleration { pub key: String, pub operator: String, pub value: String, pub effect: String }
}

pub(super) fn has_all(labels: &Labels, wanted: &Labels) -> bool {
    wanted
        .iter()
        .all(|(key, value)| labels.get(key) == Some(value))
}

fn number(text: Option<&String>) -> Option<i64> {
    text?.parse().ok()
}

impl Requirement {
    fn is_met_by(&self, value: Option<&String>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        let numbers = number(value).zip(number(self.values.first()));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "Gt" => numbers.is_some_and(|(value, limit)| value > limit),
            "Lt" => numbers.is_some_and(|(value, limit)| value < limit),
            _ => value.is_none(),
        }
    }
}

fn meets_all(labels: &Labels, requirements: &[Requirement]) -> bool {
    requirements
        .iter()
        .all(|expression| expression.is_met_by(labels.get(&expression.key)))
}

impl Selector {
    /// Whether the label `key` has a part in what it selects.
    pub fn reads(&self, key: &str) -> bool {
        self.match_labels.contains_key(key)
            || self
                .match_expressions
                .iter()
                .any(|expression| expression.key == key)
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        has_all(labels, &self.match_labels) && meets_all(labels, &self.match_expressions)
    }
}

pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

impl NodeSelector {
    /// Whether each of its terms lists the nodes that it takes.
    pub(super) fn names_its_nodes(&self) -> bool {
        self.node_selector_terms.iter().all(|term| {
            let by_label = term
                .match_expressions
                .iter()
                .filter(|expression| expression.key == HOSTNAME_LABEL);
            by_label
                .chain(&term.match_fields)
                .any(|expression| expression.operator == "In")
        })
    }

    pub fn selects(&self, node: &Node) -> bool {
        // The name is the only field that a term can ask for.
        let name = Some(&node.metadata.name);
        self.node_selector_terms.iter().any(|term| {
            meets_all(&node.metadata.labels, &term.match_expressions)
                && term.match_fields.iter().all(|field| field.is_met_by(name))
        })
    }
}
