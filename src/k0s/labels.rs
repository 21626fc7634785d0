//! The labels that a kubelet may give its own Node.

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

/// Whether the API takes a Node of this name. The kubelet puts it in lower case.
pub fn is_node_name(name: &str) -> bool {
    let is_part = |part: &str| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

pub fn is_dns_label(text: &str) -> bool {
    is_word(text, "-") && !text.contains(char::is_uppercase)
}

fn is_within(namespace: &str, domains: [&str; 2]) -> bool {
    let mut rests = domains
        .iter()
        .filter_map(|domain| namespace.strip_suffix(domain));
    rests.any(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Why the kubelet would not start with this label.
pub fn refusal(key: &str, value: &str) -> Option<String> {
    let (namespace, name) = key.rsplit_once('/').unwrap_or(("", key));
    let has_good_namespace = key == name || namespace.split('.').all(is_dns_label);
    if !has_good_namespace || !is_word(name, "-_.") || !(value.is_empty() || is_word(value, "-_."))
    {
        return Some(format!(
            "the kubelet refuses the label `{key}`: its name and its value each have at most 63 letters, \
             digits and `-_.`, and begin and end with a letter or a digit"
        ));
    }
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
