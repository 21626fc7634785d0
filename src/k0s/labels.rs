//! The name, the labels and the taints that a kubelet may give its own Node.

/// The namespaces of Kubernetes' own labels, of which a kubelet may set only some.
const RESERVED: [&str; 2] = ["kubernetes.io", "k8s.io"];
const OPEN_NAMESPACES: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const OPEN_LABELS: [&str; 10] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

fn is_word(text: &str, inside: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || inside.contains(c))
}

pub const NODE_NAME_RULE: &str = "holds at most 63 letters, digits, dots and dashes";

/// Whether the API takes a Node of this name. The kubelet puts it in lower case, and into a label.
pub fn is_node_name(name: &str) -> bool {
    name.len() <= 63 && is_dns_subdomain(&name.to_ascii_lowercase())
}

pub fn is_dns_label(text: &str) -> bool {
    is_word(text, "-") && !text.contains(char::is_uppercase)
}

/// What most objects' names have to be. Unlike in DNS, a part may be of any length.
pub fn is_dns_subdomain(text: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'))
    };
    text.len() <= 253 && text.split('.').all(is_part)
}

const PAIR_RULE: &str = "its name and its value each have at most 63 letters, digits and `-_.`, and begin and end with a letter or a digit";

/// Whether a label or a taint may have this key and this value.
fn is_pair(key: &str, value: &str) -> bool {
    let (namespace, name) = key.rsplit_once('/').unwrap_or(("", key));
    (key == name || is_dns_subdomain(namespace))
        && is_word(name, "-_.")
        && (value.is_empty() || is_word(value, "-_."))
}

/// Why a text is no taint.
#[derive(Debug, thiserror::Error)]
pub enum NotATaint {
    #[error(
        "a taint is written key=value:Effect, with the effect NoSchedule, PreferNoSchedule or NoExecute"
    )]
    Form,
    #[error("Kubernetes refuses the taint `{0}`: {PAIR_RULE}")]
    Name(String),
}

/// The key, the value and the effect of `key=value:Effect`.
pub fn split_taint(text: &str) -> Result<[&str; 3], NotATaint> {
    let (pair, effect) = text.rsplit_once(':').ok_or(NotATaint::Form)?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    if key.is_empty() || !["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect) {
        return Err(NotATaint::Form);
    }
    if !is_pair(key, value) {
        return Err(NotATaint::Name(key.to_owned()));
    }
    Ok([key, value, effect])
}

fn is_within(namespace: &str, domains: [&str; 2]) -> bool {
    let mut rests = domains
        .iter()
        .filter_map(|domain| namespace.strip_suffix(domain));
    rests.any(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Why the kubelet would not start with this label.
pub fn refusal(key: &str, value: &str) -> Option<String> {
    if !is_pair(key, value) {
        return Some(format!(
            "the kubelet refuses the label `{key}`: {PAIR_RULE}"
        ));
    }
    let (namespace, name) = key.rsplit_once('/').unwrap_or(("", key));
    if !is_within(namespace, RESERVED)
        || is_within(namespace, OPEN_NAMESPACES)
        || OPEN_LABELS.contains(&key)
    {
        return None;
    }
    let advice = match namespace {
        "node-role.kubernetes.io" => {
            format!(
                "Write `node.k0sproject.io/role={name}`, and k0s gives the Node that role's label"
            )
        }
        _ => "Use a namespace of your own, or `node.kubernetes.io`".to_owned(),
    };
    Some(format!(
        "the kubelet refuses the label `{key}`, which Kubernetes reserves. {advice}"
    ))
}
