//! Which hosts of an Ansible inventory are the cluster's, going by the names of their groups.

use super::{InventoryHost, suggested_role};
use crate::k0s::Role;
use crate::text::some_of;

const DISTRIBUTIONS: [&str; 6] = ["k0s", "k3s", "k8s", "kube", "kubernetes", "rke2"];
const BASTIONS: [&str; 6] = [
    "bastion",
    "bastions",
    "jump",
    "jumpbox",
    "jumphost",
    "jumphosts",
];

/// Words that tell the controller which creates the cluster from those that join it.
const ORDINALS: [&str; 8] = [
    "additional",
    "bootstrap",
    "first",
    "init",
    "initial",
    "other",
    "primary",
    "secondary",
];
const CONTROLLERS: [&str; 9] = [
    "cp",
    "cps",
    "control",
    "controller",
    "controllers",
    "controlplane",
    "controlplanes",
    "master",
    "masters",
];
const AGENTS: [&str; 2] = ["agent", "agents"];
const SERVERS: [&str; 2] = ["server", "servers"];
const NODES: [&str; 2] = ["node", "nodes"];

/// How an inventory names its groups.
#[derive(Clone, Copy)]
struct Naming {
    /// Whether one is among [`CONTROLLERS`].
    is_plain: bool,
    /// Whether it tells controllers from workers. Only then do `servers` and `nodes` say anything.
    has_sides: bool,
}

/// A host of the inventory. What is wrong with its entry counts only if it is used.
pub struct Listed<'a> {
    pub name: &'a str,
    pub groups: Vec<&'a str>,
    /// Whether it is the machine that Ansible runs on.
    pub is_local: bool,
    pub entry: Result<InventoryHost, String>,
    pub doubts: Vec<String>,
}

/// A group's name without that of a Kubernetes distribution: `server` of `k3s_server`.
fn bare(group: &str) -> String {
    let group = group.to_lowercase();
    let words = group
        .split(['_', '-'])
        .filter(|word| !DISTRIBUTIONS.contains(word));
    words.collect()
}

impl Listed<'_> {
    fn is_in(&self, names: &[&str]) -> bool {
        self.groups.iter().any(|group| {
            let name = bare(group);
            let mut rests = ORDINALS
                .iter()
                .filter_map(|word| name.strip_prefix(word).or(name.strip_suffix(word)));
            names.contains(&name.as_str())
                || rests.any(|rest| !rest.is_empty() && names.contains(&rest))
        })
    }

    /// Where a group is plainly that of the controllers, others that sound like it, such as
    /// `domain_controllers` and `servers`, are something else.
    fn role(&self, naming: Naming) -> Option<Role> {
        let mut names = self.groups.clone();
        if naming.is_plain {
            names.retain(|group| group.contains("worker"));
        }
        if self.is_in(&CONTROLLERS)
            || (naming.has_sides && !naming.is_plain && self.is_in(&SERVERS))
        {
            names.push("controller");
        }
        let is_controller = suggested_role(&names).is_some_and(Role::is_controller);
        let is_kubespray_node = self
            .groups
            .iter()
            .any(|group| matches!(*group, "kube_node" | "kube-node"));
        if self.is_in(&AGENTS)
            || is_kubespray_node
            || (naming.has_sides && !is_controller && self.is_in(&NODES))
        {
            names.push("worker");
        }
        let by_name =
            suggested_role(&[self.name]).filter(|role| !naming.is_plain || !role.is_controller());
        suggested_role(&names).or(by_name)
    }

    /// Ansible calls the machine that it runs on the control node, and inventories often group it so.
    fn is_ansibles_own(&self) -> bool {
        self.is_local
            && self.groups.iter().all(|group| {
                matches!(
                    *group,
                    "control" | "ansible_control" | "local" | "ungrouped"
                )
            })
    }

    fn is_bastion(&self) -> bool {
        let is_called_so = BASTIONS.contains(&bare(self.name).as_str()) || self.is_in(&BASTIONS);
        is_called_so && suggested_role(&self.groups).is_none()
    }

    fn into_entry(mut self, warnings: &mut Vec<String>) -> Result<InventoryHost, String> {
        warnings.append(&mut self.doubts);
        self.entry
    }
}

pub fn pick(
    mut hosts: Vec<Listed>,
    warnings: &mut Vec<String>,
) -> Result<Vec<InventoryHost>, String> {
    let mut left_out = Vec::new();
    if !hosts.iter().all(Listed::is_ansibles_own) {
        left_out.extend(
            hosts
                .extract_if(.., |host| host.is_ansibles_own())
                .map(|host| host.name),
        );
    }
    let mut bastions = hosts
        .extract_if(.., |host| host.is_bastion())
        .collect::<Vec<Listed>>()
        .into_iter();
    let bastion = bastions
        .next()
        .map(|host| host.into_entry(warnings))
        .transpose()?;
    let is_plain = hosts.iter().any(|host| host.is_in(&CONTROLLERS));
    let roles: Vec<Role> = hosts
        .iter()
        .filter_map(|host| {
            host.role(Naming {
                is_plain,
                has_sides: true,
            })
        })
        .collect();
    let has_sides =
        roles.iter().any(|role| role.is_controller()) && roles.iter().any(|role| role.runs_pods());
    // `k8s_cluster`, or a distribution's name alone.
    let is_in_cluster = |host: &Listed| host.is_in(&["cluster", ""]);
    let names_cluster = hosts.iter().any(is_in_cluster);
    left_out.extend(bastions.map(|host| host.name));
    let mut entries = Vec::new();
    for host in hosts {
        let role = host.role(Naming {
            is_plain,
            has_sides: has_sides || is_in_cluster(&host),
        });
        let is_grouped = host.groups.iter().any(|group| *group != "ungrouped");
        if role.is_none() && is_grouped && !is_in_cluster(&host) && (has_sides || names_cluster) {
            left_out.push(host.name);
            continue;
        }
        entries.push(InventoryHost {
            role,
            bastion: bastion.clone().map(Box::new),
            ..host.into_entry(warnings)?
        });
    }
    if !left_out.is_empty() {
        warnings.push(format!(
            "left out, as in no group of the cluster's: {}",
            some_of(left_out, 20)
        ));
    }
    Ok(entries)
}
