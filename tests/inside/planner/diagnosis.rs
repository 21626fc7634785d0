//! The faults of a cluster: each is reported once, at its root, and nothing else is.

use serde_json::json;

use super::facts::parse;
use super::{Given, failed, id};
use crate::facts::{Chart, Known, OpenTransaction, Space, Symptoms, Vitals};
use crate::k8s::hold::Hold;
use crate::k8s::marks;
use crate::k8s::resources::Tenure;
use crate::plan::diagnosis::{self, Diagnosis};
use crate::plan::{Code, FindingGroup, Inputs, Need};

const NOW: i64 = 1000;

fn tenure(holder: &str, age: i64, duration: i64) -> Tenure {
    let renewed = jiff::Timestamp::from_second(NOW - age).unwrap().to_string();
    parse(json!({"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": duration}))
}

impl Given {
    /// A cluster that has run for a while, in which h0 leads.
    fn settled() -> Self {
        let mut given = Self::healthy();
        given.observed.vitals = Known::Is(Vitals {
            daemon_sets: Vec::new(),
            read_at: NOW,
            ..Vitals::default()
        });
        (0..5).for_each(|host| given.facts(host).now = NOW);
        given.leads("kube-controller-manager", "h0_1", 1);
        given.leads("kube-scheduler", "h0_1", 1);
        (3..5).for_each(|host| given.renewed(host, 9));
        given
    }

    fn vitals(&mut self) -> &mut Vitals {
        let Known::Is(vitals) = &mut self.observed.vitals else {
            panic!("the vitals are unknown")
        };
        vitals
    }

    fn leads(&mut self, component: &str, holder: &str, age: i64) {
        let name = ("kube-system".to_owned(), component.to_owned());
        self.vitals().leases.insert(name, tenure(holder, age, 15));
    }

    fn renewed(&mut self, host: usize, age: i64) {
        let name = ("kube-node-lease".to_owned(), format!("h{host}"));
        self.vitals()
            .leases
            .insert(name, tenure("kubelet", age, 40));
    }

    fn falls_silent(&mut self, host: usize) {
        self.renewed(host, 70);
        self.node(host).status.conditions[0].status = "Unknown".into();
    }

    fn shut_down(&mut self, host: usize) {
        self.stop(host);
        self.facts(host).service_state = "inactive (dead)".into();
        self.facts(host).components.clear();
    }

    fn loses_quorum(&mut self) {
        self.lose_api();
        self.observed.vitals = Known::Unknown(failed());
    }

    fn has_left(&mut self, host: usize, mib: u64, free_inodes: u64) {
        self.facts(host).space = vec![Space {
            directory: "/var/lib".into(),
            size: 20 << 30,
            free: 1 << 30,
            available: mib << 20,
            inodes: 1_000_000,
            free_inodes,
            ..Space::default()
        }];
    }

    fn exits(&mut self, host: usize, component: &str, times: usize, journal: &[&str]) {
        self.facts(host).components.remove(component);
        let symptoms = Symptoms {
            exits: [(component.to_owned(), times)].into(),
            causes: journal.iter().map(|line| (*line).to_owned()).collect(),
        };
        self.observed.symptoms.insert(id(host), symptoms);
    }

    fn has_system_pod(&mut self, node: &str, reason: &str, age: i64) {
        let created = jiff::Timestamp::from_second(NOW - age).unwrap().to_string();
        self.vitals().unready_pods.push(parse(json!({
            "metadata": {"name": "p", "namespace": "kube-system", "creationTimestamp": created,
                "ownerReferences": [{"kind": "DaemonSet", "name": "kube-proxy", "controller": true}]},
            "spec": {"nodeName": node},
            "status": {"containerStatuses": [{"state": {"waiting": {"reason": reason}}}]},
        })));
    }

    /// h0 has been restored alone, and keeps its member's ID. The others have come back.
    pub fn split_brain(&mut self) {
        self.health(0).peers.truncate(1);
        self.health(1).leader = true;
    }

    fn diagnosis(&self) -> Diagnosis {
        let (cluster, observed) = (self.cluster(), self.parsed());
        diagnosis::of(Inputs::new(
            &cluster,
            &observed,
            &self.history,
            &self.consents,
        ))
    }
}

/// What each row does to the cluster, and the start of each fault's line.
type Row = (&'static str, fn(&mut Given), &'static [&'static str]);

#[track_caller]
fn check(rows: &[Row]) {
    let (settled, mut wrong) = (Given::settled(), Vec::new());
    for (name, arrange, expected) in rows {
        let mut given = settled.clone();
        arrange(&mut given);
        let diagnosis = given.diagnosis();
        let lines = Vec::from_iter(
            FindingGroup::all(&diagnosis.faults)
                .iter()
                .map(FindingGroup::line),
        );
        let begins = |(line, start): (&String, &&str)| line.starts_with(start);
        if lines.len() != expected.len() || !lines.iter().zip(*expected).all(begins) {
            wrong.push(format!("## {name}\n{lines:#?}"));
        }
    }
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

#[test]
fn a_controllers_fault_is_reported_once_with_what_follows_from_it() {
    check(&[
        (
            "a dead controller under workers that call it",
            |given| {
                given.cut_off(0);
                given.leads("kube-scheduler", "h0_1", 60);
                (3..5).for_each(|host| given.falls_silent(host));
                given.has_system_pod("h3", "CrashLoopBackOff", 5);
            },
            &[
                "10.0.0.1: no route; etcd can lose no further member; 2 workers reach the API only through it.",
            ],
        ),
        (
            "two stopped controllers",
            |given| {
                given.loses_quorum();
                (1..3).for_each(|host| given.shut_down(host));
                given.exits(0, "kube-scheduler", 3, &[]);
            },
            &["10.0.0.2, 10.0.0.3: k0s is inactive (dead); etcd has no quorum."],
        ),
        (
            "no quorum among controllers that all run",
            Given::loses_quorum,
            &["etcd has no quorum among its 3 members"],
        ),
        (
            "a member that is cut off",
            |given| {
                given.health(2).in_quorum = false;
                given.health(2).api_ready = false;
            },
            &[
                "10.0.0.3: its etcd member is cut off from the quorum; etcd can lose no further member.",
            ],
        ),
        (
            "an API server that is not ready",
            |given| {
                given.health(2).api_ready = false;
                given.health(2).api_trouble = "it has no key for the stored Secrets".into();
                given.facts(2).components.remove("kube-scheduler");
            },
            &["10.0.0.3: its API server is not ready: it has no key for the stored Secrets."],
        ),
        (
            "a crash loop",
            |given| {
                given.exits(
                    1,
                    "kube-scheduler",
                    3,
                    &["kube-scheduler: unknown flag: --x", "etcd: other"],
                )
            },
            &[
                "10.0.0.2: kube-scheduler keeps exiting; the journal says `kube-scheduler: unknown flag: --x`.",
            ],
        ),
        (
            "a split brain",
            |given| {
                given.split_brain();
                given.falls_silent(3);
            },
            &[
                "the controllers are split into 2 etcd clusters, each with a leader and data of its own: 10.0.0.1 | 10.0.0.2, 10.0.0.3.",
            ],
        ),
        (
            "a stale side that has yet to be removed",
            |given| given.observed.stale_side = vec![id(2)],
            &["the controllers are split: the etcd data on 10.0.0.3 is of a second, stale cluster"],
        ),
        (
            "no cluster",
            Given::start_bare,
            &["no controller has a cluster"],
        ),
    ]);
}

#[test]
fn etcd_and_the_leaders_have_faults_of_their_own() {
    check(&[
        (
            "near the quota",
            |given| given.health(1).size = 1950 << 20,
            &["etcd's database takes 1.90 GiB of 2.00 GiB"],
        ),
        (
            "NOSPACE, which stops every Lease",
            |given| {
                given.health(1).is_full = true;
                given.renewed(3, 30);
                given.leads("kube-scheduler", "h0_1", 30);
            },
            &["etcd has the alarm NOSPACE"],
        ),
        (
            "members that the file does not list, and that may be dead",
            |given| {
                let plane = &mut given.observed.control_plane;
                for n in 7..10 {
                    let urls = [format!("https://10.0.0.{n}:2380")];
                    let member =
                        json!({"ID": n.to_string(), "name": format!("h{n}"), "peerURLs": urls});
                    plane.members.as_mut().unwrap().push(parse(member));
                }
            },
            &["etcd has a member that the config does not list"; 3],
        ),
        (
            "a leader with a long Lease",
            |given| {
                let name = ("kube-system".to_owned(), "kube-scheduler".to_owned());
                given.vitals().leases.insert(name, tenure("h0_1", 25, 137));
            },
            &[],
        ),
        (
            "CORRUPT",
            |given| given.health(1).is_corrupt = true,
            &["etcd has the alarm CORRUPT"],
        ),
        (
            "a stale leader",
            |given| given.leads("kube-scheduler", "h0_1", 30),
            &["no kube-scheduler leads: h0 last renewed its Lease 30s ago"],
        ),
        (
            "a leader that has exited since",
            |given| {
                given.leads("kube-controller-manager", "h0_1", 10);
                given
                    .facts(0)
                    .components
                    .get_mut("kube-controller-manager")
                    .unwrap()
                    .age = 3.0;
            },
            &["no kube-controller-manager leads: its leader on h0 has exited"],
        ),
        (
            "Leases that cannot be listed",
            |given| given.observed.vitals = Known::Unknown(failed()),
            &["the cluster's health is not known: it broke"],
        ),
    ]);
}

#[test]
fn a_workers_fault_is_its_deepest() {
    check(&[
        (
            "a full disk",
            |given| {
                given.has_left(3, 12, 500_000);
                given.shut_down(3);
            },
            &["10.0.0.4: the disk under /var/lib has 12.00 MiB of 20.00 GiB left"],
        ),
        (
            "no inodes",
            |given| given.has_left(3, 9000, 7),
            &["10.0.0.4: the disk under /var/lib has 7 of 1000000 inodes left"],
        ),
        (
            "a frozen kubelet",
            |given| {
                given
                    .facts(3)
                    .components
                    .get_mut("kubelet")
                    .unwrap()
                    .is_frozen = true
            },
            &["10.0.0.4: kubelet is frozen"],
        ),
        (
            "a stale Lease under a Ready Node",
            |given| given.renewed(3, 25),
            &["10.0.0.4: its kubelet last renewed its Lease 25s ago"],
        ),
        (
            "a dead load balancer",
            |given| {
                for host in 3..5 {
                    given.falls_silent(host);
                    given
                        .observed
                        .reaches_api
                        .insert(id(host), Known::Is(false));
                }
            },
            &["10.0.0.4, 10.0.0.5 cannot connect to the API at https://10.0.0.1:6443"],
        ),
        (
            "a new address",
            |given| given.moves(3, "10.0.0.44"),
            &["10.0.0.44: the cluster knows it as 10.0.0.4, and"],
        ),
        (
            "a wrong clock, by which its Lease is fresh",
            |given| {
                given.facts(3).clock_offset = -90;
                given.renewed(3, 95);
            },
            &["10.0.0.4: its clock is 90s behind the other hosts'"],
        ),
        (
            "an expired certificate",
            |given| {
                given.has_certificate(3, "kubelet-certificate", -1);
                given.falls_silent(3);
            },
            &["10.0.0.4: the kubelet's certificate has expired. `muster apply` replaces it"],
        ),
        (
            "pressure",
            |given| {
                let condition =
                    json!({"type": "MemoryPressure", "status": "True", "message": "low"});
                given.node(3).status.conditions.push(parse(condition));
            },
            &["10.0.0.4: its Node has MemoryPressure: low"],
        ),
        (
            "a wiped host whose Node is left",
            |given| given.wipe(3),
            &["10.0.0.4: it is part of the cluster, and has lost k0s's data"],
        ),
    ]);
}

#[test]
fn what_k0s_runs_and_what_a_run_has_left_count() {
    check(&[
        (
            "a pod that fails",
            |given| given.has_system_pod("h3", "ImagePullBackOff", 5),
            &["DaemonSet kube-system/kube-proxy has 1 pod not Ready: ImagePullBackOff on h3"],
        ),
        (
            "a pod that never starts",
            |given| given.has_system_pod("h3", "ContainerCreating", 200),
            &["DaemonSet kube-system/kube-proxy"],
        ),
        (
            "a chart",
            |given| {
                let chart: Chart = parse(json!({"status": {"error": "no such repository"}}));
                given.observed.charts = Known::Is([("web".to_owned(), chart)].into());
            },
            &["the chart web has failed. Helm: no such repository"],
        ),
        (
            "a killed run",
            |given| {
                marks::cordon(given.node(3));
                given.facts(3).open_transaction = Some(OpenTransaction {
                    id: "t".into(),
                    restarted: true,
                    disarmed: false,
                });
            },
            &[
                "an earlier run has left an open change on 10.0.0.4, a cordon or a taint on 10.0.0.4",
            ],
        ),
    ]);
}

#[test]
fn what_is_starting_or_meant_is_no_fault() {
    check(&[
        ("nothing", |_| {}, &[]),
        (
            "just after a rollout",
            |given| {
                given.facts(0).process.as_mut().unwrap().started = NOW - 20;
                given
                    .facts(0)
                    .components
                    .values_mut()
                    .for_each(|own| own.age = 8.0);
                given.leads("kube-scheduler", "h0_1", 30);
                given.renewed(3, 30);
                given.exits(1, "kube-scheduler", 1, &[]);
                given.has_system_pod("h4", "ContainerCreating", 5);
            },
            &[],
        ),
        (
            "a run at work",
            |given| {
                marks::cordon(given.node(3));
                given.facts(0).lock_holder = Some("ann".into());
            },
            &[],
        ),
        (
            "a controller in maintenance",
            |given| {
                given.entry(2)["maintenance"] = true.into();
                given.cut_off(2);
            },
            &[],
        ),
        (
            "a held node that is off",
            |given| {
                Hold::place(
                    given.node(3),
                    &parse(json!({"by": "ann", "since": "today"})),
                    None,
                );
                given.shut_down(3);
            },
            &[],
        ),
        (
            "a disk that is only low",
            |given| given.has_left(3, 1500, 500_000),
            &[],
        ),
        (
            "a larger quota",
            |given| {
                given.health(1).size = 1950 << 20;
                let config =
                    "spec: {storage: {etcd: {extraArgs: {quota-backend-bytes: '8589934592'}}}}";
                given
                    .facts(1)
                    .texts
                    .insert("/etc/k0s/k0s.yaml".into(), config.into());
            },
            &[],
        ),
    ]);
}

#[test]
fn a_plan_warns_of_the_faults_that_it_does_not_mend() {
    let mut given = Given::settled();
    given.renewed(3, 25);
    given.shut_down(4);
    let warnings = given.plan().findings.warnings();
    assert!(warnings.has(Code::LeaseStale) && !warnings.has(Code::ServiceDown));
}

#[test]
fn a_missing_konnectivity_is_a_fault_only_if_it_keeps_exiting() {
    let mut given = Given::settled();
    let diagnosis = given.diagnosis();
    assert!(diagnosis.is_healthy());
    assert!(matches!(&diagnosis.needs[..], [Need::Symptoms(hosts)] if hosts.len() == 3));
    given.exits(1, "konnectivity", 3, &[]);
    assert_eq!(
        given.diagnosis().faults[0].message,
        "konnectivity keeps exiting"
    );
}

#[test]
fn a_split_brain_refuses_every_plan() {
    let mut given = Given::healthy();
    given.split_brain();
    assert!(given.plan().findings.refusals().has(Code::SplitBrain));
    given.command = crate::plan::Command::Backup {
        path: "b.tar.gz".into(),
    };
    assert!(given.plan().findings.refusals().has(Code::SplitBrain));

    let stale = |given: &Given| {
        crate::plan::split_brain::stale_side(
            &given.cluster(),
            &given.observed.hosts,
            &given.observed.control_plane,
        )
    };
    given.entry(1)["reset"] = true.into();
    assert_eq!(stale(&given), []);
    given.entry(2)["reset"] = true.into();
    assert_eq!(stale(&given), [id(1), id(2)]);
}

#[test]
fn the_operators_clock_decides_between_two_hosts_and_checks_a_lone_one() {
    let skews = |roles: &[&str], offsets: &[i64]| {
        let mut given = Given::built(super::facts::spec(roles), |cluster| cluster);
        for (host, offset) in offsets.iter().enumerate() {
            given.facts(host).clock_offset = *offset;
        }
        let findings = given.plan().findings;
        let skews = findings
            .iter()
            .filter(|finding| finding.code == Code::ClockSkew);
        Vec::from_iter(
            FindingGroup::all(skews)
                .iter()
                .map(|group| group.line().split(". ").next().unwrap().to_owned()),
        )
    };
    let two = ["controller", "worker"];
    assert_eq!(
        skews(&two, &[0, 300]),
        ["10.0.0.2: its clock is 300s ahead of the other hosts'"]
    );
    assert_eq!(
        skews(&two, &[-300, 0]),
        ["10.0.0.1: its clock is 300s behind the other hosts'"]
    );
    assert_eq!(
        skews(&two, &[300, 300]),
        ["this machine's clock is 300s behind the hosts'"]
    );
    assert_eq!(
        skews(&["single"], &[300]),
        ["10.0.0.1: its clock is 300s ahead of this machine's"]
    );
}
