//! Hosts with new addresses, Nodes with new names, and kubelets with new certificates.

use serde_json::json;

use super::availability::staged_config;
use super::facts::{self, parse};
use super::{Given, check_outlines, codes, id, outline};
use crate::facts::{Address, Known};
use crate::k8s::relocation::{self, Moving};
use crate::k8s::resources::NodeName;
use crate::plan::{Code, Plan, Step};

impl Given {
    /// The machine has only this address now, and the file says so.
    pub fn moves(&mut self, host: usize, address: &str) {
        self.facts(host).addresses[0].ip = address.parse().unwrap();
        self.entry(host)["ssh"]["address"] = address.into();
    }

    /// The machine gets a second address, and the file asks for it.
    fn prefers(&mut self, host: usize, address: &str) {
        self.facts(host).addresses.push(Address {
            interface: "eth1".into(),
            ip: address.parse().unwrap(),
            floating: false,
        });
        self.entry(host)["privateAddress"] = address.into();
    }

    /// A cluster whose hosts were installed with their addresses spelt out.
    fn with_private_addresses(roles: &[&str]) -> Self {
        let mut spec = facts::spec(roles);
        for host in spec["hosts"].as_array_mut().unwrap() {
            host["privateAddress"] = host["ssh"]["address"].clone();
        }
        let mut given = Self::built(spec, |cluster| cluster);
        for host in 0..roles.len() {
            given.entry(host)["privateAddress"] = json!(null);
        }
        given
    }

    fn add_twin(&mut self, host: usize, name: &str) {
        let name = NodeName::new(name);
        let twin = relocation::renamed(self.node(host), &name);
        Moving::place(self.node(host), Some(&name));
        let Known::Is(nodes) = &mut self.observed.nodes else {
            unreachable!()
        };
        nodes.insert(name, twin);
    }
}

const FIVE: [&str; 5] = ["controller", "controller", "controller", "worker", "worker"];

fn reasons(plan: &Plan, host: usize) -> Vec<String> {
    let host = plan.hosts.iter().find(|own| own.id == id(host)).unwrap();
    host.reasons.iter().map(ToString::to_string).collect()
}

fn refusals(given: &Given) -> Vec<String> {
    codes(&given.plan().findings.refusals())
}

#[test]
fn a_node_moves_within_its_one_restart() {
    check_outlines(&[
        (
            "a worker that has lost its address",
            |given| given.moves(3, "10.0.0.44"),
            &[
                "stage h3: validate",
                "roll workers h3: cordon drain try baseline begin-move arm+commit restart health finish-move pods confirm node workloads | roll back",
                "wait for status",
            ],
        ),
        (
            "a new name",
            |given| given.entry(3)["hostname"] = "web".into(),
            &[
                "stage h3: stage validate",
                "roll workers h3: cordon drain detach try baseline token begin-move arm+commit restart health pods confirm node finish-move workloads stage write | roll back",
                "wait for status",
            ],
        ),
        (
            "a rename that a killed run has left",
            |given| given.add_twin(3, "web"),
            &["write h3: finish-move node"],
        ),
    ]);
}

#[test]
fn the_kubelets_flag_follows_the_machine_or_the_file() {
    let mut given = Given::with_private_addresses(&FIVE);
    assert!(!given.plan().has_changes());
    given.moves(3, "10.0.0.44");
    given.prefers(4, "10.1.0.5");
    let plan = given.plan();
    assert_eq!(
        reasons(&plan, 3)[0],
        "- flag --kubelet-extra-args --node-ip=10.0.0.4"
    );
    assert_eq!(
        reasons(&plan, 4),
        ["~ flag --kubelet-extra-args --node-ip: 10.0.0.5 -> 10.1.0.5"]
    );
    given.entry(4)["privateAddress"] = "10.1.0.6".into();
    assert_eq!(refusals(&given), ["address-not-held h4"]);
}

#[test]
fn a_controller_takes_its_member_and_its_workers_along() {
    let mut given = Given::with_private_addresses(&FIVE);
    given.prefers(0, "10.1.0.1");
    let plan = given.plan();
    let config = staged_config(&plan, 0);
    assert_eq!(
        [
            &config["api"]["address"],
            &config["storage"]["etcd"]["peerAddress"]
        ],
        ["10.1.0.1"; 2]
    );
    assert!(
        outline(&plan)
            .join("\n")
            .contains("arm+commit move-member restart health")
    );
    assert_eq!(
        reasons(&plan, 3),
        ["~ the kubelet's API server: https://10.0.0.1:6443 -> https://10.1.0.1:6443"]
    );
    let undo = Vec::from_iter(
        plan.tasks()
            .flat_map(|task| &task.rollback_steps.undo)
            .map(Step::to_string),
    );
    assert_eq!(undo, ["give its etcd member the URL https://10.0.0.1:2380"]);
    assert!(
        plan.changed()
            .all(|host| !host.action.restarts() || ![id(1), id(2)].contains(&host.id))
    );
}

#[test]
fn a_controller_whose_etcd_is_down_is_recognised_at_its_new_address() {
    let mut given = Given::with_private_addresses(&FIVE);
    given.moves(1, "10.0.0.22");
    *given.health(1) = Default::default();
    let plan = given.plan();
    assert!(
        reasons(&plan, 1).contains(&"its etcd member moves to https://10.0.0.22:2380".to_owned())
    );
    assert!(!plan.findings.has(Code::UnlistedMember) && !plan.is_refused());

    given.moves(2, "10.0.0.23");
    *given.health(2) = Default::default();
    *given.health(0) = Default::default();
    assert_eq!(refusals(&given), ["cannot-move h1 h2"]);
}

#[test]
fn one_of_two_members_does_not_move_and_a_lone_one_does_so_last() {
    let mut two = Given::with_private_addresses(&FIVE[1..]);
    two.prefers(1, "10.1.0.2");
    assert_eq!(refusals(&two), ["cannot-move h1"]);
    let mut one = Given::with_private_addresses(&FIVE[2..]);
    one.prefers(0, "10.1.0.1");
    assert!(
        outline(&one.plan())
            .join("\n")
            .contains("confirm move-member")
    );
}

#[test]
fn workers_are_repointed_by_the_run_after_a_killed_move_but_not_from_an_unlisted_controller() {
    let calls = |address: &str, is_member: bool| {
        let mut given = Given::healthy();
        let kubeconfig = given
            .facts(3)
            .texts
            .get_mut("/var/lib/k0s/kubelet.conf")
            .unwrap();
        *kubeconfig = kubeconfig.replace("10.0.0.1", address);
        if is_member {
            let member = parse(
                json!({"ID": "9", "name": "h9", "peerURLs": [format!("https://{address}:2380")]}),
            );
            given.members().push(member);
        }
        reasons(&given.plan(), 3).len()
    };
    assert_eq!(
        [
            calls("10.0.0.99", false),
            calls("10.0.0.99", true),
            calls("127.0.0.1", false)
        ],
        [1, 0, 0]
    );
}

/// The certificate of the released cluster's worker is for the Node h3.
#[test]
fn the_nodes_name_comes_from_the_kubelets_certificate() {
    let mut given = Given::healthy();
    given.has_certificate(3, "kubelet-certificate", 300);
    given.facts(3).process.as_mut().unwrap().started = given.facts(3).now;
    given.facts(3).hostname = "renamed".into();
    let plan = given.plan();
    assert_eq!(
        reasons(&plan, 3),
        ["+ flag --kubelet-extra-args --hostname-override=h3"]
    );
    assert!(plan.findings.has(Code::NodeNameKept) && !plan.findings.has(Code::NodeMissing));
    assert!(!outline(&plan).join(" ").contains("token"));
}

#[test]
fn an_expired_certificate_is_replaced_with_a_token_and_no_wipe() {
    let mut given = Given::healthy();
    given.has_certificate(3, "kubelet-certificate", -1);
    let steps = outline(&given.plan()).join("\n");
    assert!(
        steps.contains("h3: token arm+commit restart health confirm") && !steps.contains("reset"),
        "{steps}"
    );
}

#[test]
fn a_rename_strands_nothing_without_consent() {
    let mut given = Given::healthy();
    given.entry(3)["hostname"] = "h4".into();
    assert!(given.plan().findings.refusals().has(Code::SharedName));

    given.entry(3)["hostname"] = "web".into();
    let mut workloads = facts::app(
        "db",
        &["h3"],
        &json!({"nodeSelector": {"kubernetes.io/hostname": "h3"}}),
    );
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["h3"]}]});
    workloads.volumes.push(parse(json!({
        "metadata": {"name": "data"},
        "spec": {"claimRef": {"namespace": "default", "name": "data"}, "local": {"path": "/srv/data"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}},
    })));
    given.observed.workloads = Known::Is(workloads);
    assert_eq!(refusals(&given), ["strand-data h3", "strand-pods h3"]);
    given.entry(3)["installFlags"] = json!(["--labels=kubernetes.io/hostname=h3"]);
    assert_eq!(refusals(&given), [""; 0]);
}

#[test]
fn a_rename_with_no_drain_deletes_no_bare_pod_without_consent() {
    let mut given = Given::healthy();
    given.entry(3)["hostname"] = "web".into();
    given.spec["options"]["drain"]["enabled"] = false.into();
    let mut workloads = facts::web(&["h3"]);
    workloads.pods[0].metadata.owner_references.clear();
    given.observed.workloads = Known::Is(workloads);
    assert!(given.plan().findings.refusals().has(Code::DeleteBarePods));
}

/// Its common name is 10.0.0.1.
const PEER_CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----
MIIBPDCB76ADAgECAhQh93FWJ4bfRll4u2nbjPBVj/dc/jAFBgMrZXAwEzERMA8G
A1UEAwwIMTAuMC4wLjEwIBcNMjcwMTAxMDg1NzM2WhgPMjEyNjEyMDgwODU3MzZa
MBMxETAPBgNVBAMMCDEwLjAuMC4xMCowBQYDK2VwAyEAlIySTTrAQdK0IoCrhPHb
IK2zVZKSm10fdmJ92WcF7HOjUzBRMB0GA1UdDgQWBBTRnv3wlf47ND0g6nDmH5B3
fG+8JzAfBgNVHSMEGDAWgBTRnv3wlf47ND0g6nDmH5B3fG+8JzAPBgNVHRMBAf8E
BTADAQH/MAUGAytlcANBAEyHR0Bakc8nGKJF03HDHzGINVG0iBz7fTSR0Ov4NQqV
EY6Q+WRSIksvVuExM8vmkwTx66oLy8yD0woNs7N27Q0=
-----END CERTIFICATE-----
";

fn moves_member(given: &Given) -> bool {
    let plan = given.plan();
    assert!(!plan.is_refused());
    let restarts = plan.changed().any(|host| host.action.restarts());
    assert_eq!(outline(&plan).join(" ").contains("move-member"), restarts);
    restarts
}

#[test]
fn a_peer_address_that_k0s_has_picked_moves_only_for_an_edit() {
    let mut given = Given::healthy();
    let texts = &mut given.facts(0).texts;
    texts.insert(
        "/var/lib/k0s/pki/etcd/peer.crt".into(),
        PEER_CERTIFICATE.into(),
    );
    given.prefers(0, "10.1.0.1");
    let plan = given.plan();
    assert!(outline(&plan).join(" ").contains("move-member"));

    let config = given.facts(0).texts.get_mut("/etc/k0s/k0s.yaml").unwrap();
    *config = config.replace("muster", "another");
    assert!(!moves_member(&given));
}

#[test]
fn a_member_behind_nat_stays_where_it_is() {
    let mut spec = facts::spec(&FIVE);
    spec["k0s"]["config"]["spec"]["storage"]["etcd"]["extraArgs"] =
        json!({"listen-peer-urls": "https://0.0.0.0:2380"});
    spec["hosts"][0]["privateAddress"] = "203.0.113.1".into();
    let given = Given::built(spec, |cluster| cluster);
    assert!(!moves_member(&given));
    let findings = given.plan().findings;
    assert!(!findings.has(Code::AddressLost) && !findings.has(Code::AddressNotHeld));
}

#[test]
fn a_restored_member_that_a_killed_run_left_unclaimed_gets_its_url_before_any_join() {
    for (extra_args, expected) in [
        (json!({}), "https://10.0.0.1:2380"),
        (
            json!({"initial-advertise-peer-urls": "https://a.example:2381,https://b.example:2381"}),
            "https://a.example:2381",
        ),
    ] {
        let mut spec = facts::spec(&FIVE);
        spec["k0s"]["config"]["spec"]["storage"]["etcd"]["extraArgs"] = extra_args;
        spec["hosts"][0]["privateAddress"] = "10.0.0.1".into();
        let mut given = Given::built(spec, |cluster| cluster);
        given.wipe(2);
        given.members()[0].peer_urls = vec!["https://127.1.2.3:2380".into()];
        let plan = given.plan();
        let mut steps = plan.tasks().flat_map(|task| &task.steps);
        let first = steps.find(|step| matches!(step, Step::MoveMember(_) | Step::Restart(_)));
        assert!(matches!(first, Some(Step::MoveMember(step)) if step.url == expected));
    }
}

#[test]
fn a_controller_that_is_removed_leaves_its_namesake_alone() {
    let mut given = Given::with_private_addresses(&FIVE);
    given.members().remove(2);
    (1..=2).for_each(|host| *given.health(host) = Default::default());
    given.facts(2).hostname = "h1".into();
    given.entry(2)["reset"] = true.into();
    let plan = given.plan();
    let steps = Vec::from_iter(plan.tasks().flat_map(|task| &task.steps));
    assert!(steps.iter().any(|step| matches!(step, Step::Reset(_))));
    let touches_it =
        |step: &&Step| matches!(step, Step::DeleteControlNode(_) | Step::LeaveEtcd { .. });
    assert!(!steps.iter().any(touches_it));
}
