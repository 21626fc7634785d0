//! The checks of a machine before it gets a version: what each refuses, and what it lets pass.

use serde_json::json;

use super::refusals::check_refusals;
use super::{Given, Row, check, id};
use crate::config::PreflightCheck;
use crate::facts::{Address, Destination, Known, Listener, PreflightFacts, Reach, Space};
use crate::plan::{Need, ReasonKind};

const DROP_IN: &str = "/etc/k0s/containerd.d/mirror.toml";

impl Given {
    pub fn preflight(&mut self, host: usize) -> &mut PreflightFacts {
        let known = self.observed.preflight.entry(id(host));
        let Known::Is(facts) = known.or_insert(Known::Is(PreflightFacts::default())) else {
            panic!("h{host} did not answer")
        };
        facts
    }

    /// The connections that the plan wants tried, each with the host that it is from.
    fn connections(&self) -> Vec<(usize, Destination)> {
        let mut all = Vec::new();
        for need in self.plan().needs {
            let Need::Preflight(hosts) = need else {
                continue;
            };
            for (host, destinations) in hosts {
                all.extend(destinations.into_iter().map(|to| (host.position(), to)));
            }
        }
        all
    }

    /// Every connection succeeds, but for those from `host` to `port`.
    fn block(&mut self, host: usize, port: u16, reach: Reach) {
        for (from, to) in self.connections() {
            let reach = if from == host && to.port == port {
                reach.clone()
            } else {
                Reach::Connected
            };
            self.preflight(from).connections.insert(to, reach);
        }
    }

    fn listen(&mut self, host: usize, address: Option<&str>, port: u16) {
        let address = address.map(|address| address.parse().unwrap());
        self.preflight(host).listeners.push(Listener {
            address,
            port,
            program: Some("k3s".to_owned()),
        });
    }

    pub fn leave_free(&mut self, host: usize, directory: &str, mib: u64) {
        let space = |directory: &str, free| Space {
            file_system: directory.to_owned(),
            directory: directory.to_owned(),
            free,
            ..Space::default()
        };
        self.facts(host).space = vec![space("/", 1 << 40), space(directory, mib << 20)];
    }

    /// Every host goes up one minor version, to `version`.
    fn upgrade_to(&mut self, version: &str) {
        let minor: u32 = version[3..5].parse().unwrap();
        (0..5).for_each(|host| self.runs(host, &format!("v1.{}.9+k0s.0", minor - 1)));
        self.spec["k0s"]["version"] = version.into();
    }

    fn on_cgroup_v1(&mut self, version: &str) {
        self.upgrade_to(version);
        self.preflight(0).has_cgroup_v1 = true;
        self.preflight(3).has_cgroup_v1 = true;
    }

    fn with_drop_in(&mut self, text: &str) {
        self.upgrade_to("v1.36.3");
        self.preflight(3)
            .drop_ins
            .insert(DROP_IN.to_owned(), text.to_owned());
    }
}

fn silence() -> Reach {
    Reach::Failed("no answer".to_owned())
}

#[test]
fn each_host_tries_the_ports_that_it_will_use() {
    let healthy = Given::healthy();
    let rows: [Row<&str>; 7] = [
        (
            "konnectivity behind its own load balancer",
            |given| {
                given.wipe(4);
                given.config()["api"]["externalAddress"] = "fd00::1".into();
                given.config()["konnectivity"]["externalAddress"] = "tunnel:443".into();
            },
            "h4 fd00::1:6443 h4 tunnel:443",
        ),
        ("nothing joins", |given| given.change(0..5), ""),
        (
            "a worker",
            |given| given.wipe(4),
            "h4 10.0.0.1:6443 h4 10.0.0.1:8132 h4 10.0.0.2:6443 h4 10.0.0.2:8132 h4 10.0.0.3:6443 h4 10.0.0.3:8132",
        ),
        (
            "behind a load balancer",
            |given| {
                given.wipe(4);
                given.config()["api"]["externalAddress"] = "lb.example.com:443".into();
            },
            "h4 lb.example.com:443 h4 lb.example.com:8132",
        ),
        (
            "a controller, in both directions",
            |given| given.wipe(2),
            "h0 10.0.0.3:2380 h1 10.0.0.3:2380 h2 10.0.0.1:2380 h2 10.0.0.1:9443 h2 10.0.0.2:2380 h2 10.0.0.2:9443",
        ),
        (
            "a virtual IP, one controller down, and no konnectivity",
            |given| {
                given.wipe(4);
                given.stop(2);
                given.config()["api"]["externalAddress"] = "10.0.0.100".into();
                given.config()["network"]["controlPlaneLoadBalancing"] = json!({"enabled": true, "keepalived": {"vrrpInstances": [{"virtualIPs": ["10.0.0.100/16"]}]}});
                (0..3).for_each(|host| {
                    given.entry(host)["installFlags"] =
                        json!(["--disable-components=konnectivity-server"])
                });
            },
            "h4 10.0.0.1:6443 h4 10.0.0.2:6443",
        ),
        (
            "skipped",
            |given| {
                given.wipe(4);
                given.skipped.push(PreflightCheck::Network);
            },
            "",
        ),
    ];
    for (name, arrange, expected) in rows {
        let mut given = healthy.clone();
        arrange(&mut given);
        let tried: Vec<String> = given
            .connections()
            .iter()
            .map(|(from, to)| format!("h{from} {}:{}", to.address, to.port))
            .collect();
        assert_eq!(tried.join(" "), expected, "{name}");
    }
}

#[test]
fn what_is_refused() {
    check_refusals(&[
        (
            "a dropped port",
            |given| {
                given.start_bare();
                given.block(3, 6443, silence());
            },
            "preflight-failed h3",
        ),
        (
            "a rejected port that is served",
            |given| {
                given.wipe(4);
                given.block(4, 8132, Reach::Refused);
            },
            "preflight-failed h4",
        ),
        (
            "a new member that its peers cannot reach",
            |given| {
                given.wipe(2);
                given.block(0, 2380, silence());
            },
            "preflight-failed h0",
        ),
        (
            "the kubelet's port",
            |given| {
                given.wipe(4);
                given.listen(4, Some("127.0.0.1"), 10250);
            },
            "preflight-failed h4",
        ),
        (
            "etcd's port",
            |given| {
                given.start_bare();
                given.listen(0, None, 2379);
            },
            "preflight-failed h0",
        ),
        (
            "no room to install",
            |given| {
                given.wipe(4);
                given.preflight(4);
                given.leave_free(4, "/var/lib/k0s", 1299);
            },
            "preflight-failed h4",
        ),
        (
            "no room to upgrade",
            |given| {
                given.upgrade_to("v1.34.3");
                given.preflight(4);
                given.leave_free(4, "/var/lib/k0s", 499);
            },
            "preflight-failed h4",
        ),
        (
            "cgroup v1",
            |given| given.on_cgroup_v1("v1.35.4"),
            "preflight-failed h3",
        ),
        (
            "cgroup v1 before k0s minded",
            |given| given.on_cgroup_v1("v1.35.3"),
            "preflight-failed h3",
        ),
        (
            "the flag alone, which the kubelet does not read",
            |given| {
                given.on_cgroup_v1("v1.35.4");
                given.entry(3)["installFlags"] = json!(["--ignore-pre-flight-checks"]);
            },
            "preflight-failed h3",
        ),
        (
            "a version 2 drop-in",
            |given| given.with_drop_in("version = 2"),
            "preflight-failed h3",
        ),
        (
            "the old plugin",
            |given| {
                given.with_drop_in(
                    "[plugins.'io.containerd.grpc.v1.cri'.registry]\nconfig_path = '/x'",
                )
            },
            "preflight-failed h3",
        ),
        (
            "one that is on its way",
            |given| {
                given.with_drop_in("version = 3");
                given.entry(3)["files"] = json!([{"data": "version = 2", "dst": DROP_IN}]);
            },
            "preflight-failed h3",
        ),
        (
            "a full etcd",
            |given| {
                given.change([3]);
                given.health(1).is_full = true;
            },
            "etcd-full",
        ),
    ]);
}

/// The text is that of a warning, if there has to be one.
#[test]
fn what_is_let_through() {
    check(
        &[
            (
                "a refusal in a new cluster",
                |given| {
                    given.start_bare();
                    given.block(3, 6443, Reach::Refused);
                },
                "",
            ),
            (
                "a hook that may open the port",
                |given| {
                    given.start_bare();
                    (0..3).for_each(|host| given.hook(host, "install.before"));
                    given.block(3, 6443, silence());
                },
                "asked again after the hook",
            ),
            (
                "a load balancer with nothing behind it",
                |given| {
                    given.start_bare();
                    given.config()["api"]["externalAddress"] = "lb".into();
                    given.block(3, 6443, silence());
                },
                "may answer only once a controller runs",
            ),
            (
                "a moved kubelet",
                |given| {
                    given.wipe(4);
                    given.entry(4)["installFlags"] = json!(["--kubelet-extra-args=--port=1"]);
                    given.block(4, 0, silence());
                    given.listen(4, None, 10250);
                },
                "",
            ),
            (
                "a proxy on another address",
                |given| {
                    given.start_bare();
                    given.config()["api"]["onlyBindToAddress"] = true.into();
                    given.block(0, 0, silence());
                    given.listen(0, Some("10.0.0.100"), 6443);
                },
                "",
            ),
            (
                "cgroup v1 on v1.34",
                |given| given.on_cgroup_v1("v1.34.3"),
                "",
            ),
            (
                "cgroup v1 with both switches",
                |given| {
                    given.on_cgroup_v1("v1.35.4");
                    given.entry(3)["installFlags"] = json!(["--ignore-pre-flight-checks"]);
                    given.config()["workerProfiles"] =
                        json!([{"name": "default", "values": {"failCgroupV1": false}}]);
                },
                "",
            ),
            (
                "a skipped check",
                |given| {
                    given.on_cgroup_v1("v1.35.4");
                    given.skipped.push(PreflightCheck::Cgroups);
                },
                "",
            ),
            (
                "a drop-in that is replaced",
                |given| {
                    given.with_drop_in("version = 2");
                    given.entry(3)["files"] = json!([{"data": "version = 3", "dst": DROP_IN}]);
                },
                "",
            ),
            (
                "a drop-in with k0s's own override",
                |given| {
                    given.with_drop_in("version = 2");
                    given.entry(3)["installFlags"] = json!(["--ignore-pre-flight-checks"]);
                },
                DROP_IN,
            ),
            (
                "a larger quota for a full etcd",
                |given| {
                    given.change(0..3);
                    given.health(1).is_full = true;
                },
                "NOSPACE",
            ),
        ],
        |plan, warning: &&str| {
            let warnings = super::particular(&plan.findings.warnings())
                .lines()
                .join("\n");
            if !plan.is_refused()
                && warnings.contains(warning)
                && warnings.is_empty() == warning.is_empty()
            {
                Ok(())
            } else {
                Err(format!("{:?} {warnings}", plan.findings.refusals().lines()))
            }
        },
    );
}

#[test]
fn etcd_is_told_of_an_architecture_that_it_does_not_support() {
    let mut given = Given::healthy();
    given.facts(0).machine = "riscv64".to_owned();
    let reasons = given.plan().hosts[0].reasons.clone();
    assert_eq!(&*reasons[0].subject, "ETCD_UNSUPPORTED_ARCH");
}

#[test]
fn a_joined_host_keeps_what_it_runs_with() {
    let mut given = Given::healthy();
    given.facts(0).machine = "riscv64".to_owned();
    given.facts(0).has_etcd_data = false;
    let on_kine = json!({"spec": {"storage": {"type": "kine"}}}).to_string();
    super::refusals::set_text(&mut given, 0, "/etc/k0s/k0s.yaml", &on_kine);
    assert!(
        given
            .plan()
            .hosts
            .iter()
            .all(|host| !ReasonKind::Env.is_among(&host.reasons))
    );

    let mut given = Given::healthy();
    given.config()["network"]["primaryAddressFamily"] = "IPv6".into();
    given.entry(3)["privateInterface"] = "eth0".into();
    let address = Address {
        interface: "eth0".to_owned(),
        ip: "fd00::4".parse().unwrap(),
        floating: false,
    };
    given.facts(3).addresses.push(address);
    assert!(
        !given
            .plan()
            .findings
            .refusals()
            .lines()
            .concat()
            .contains("the node's address")
    );
}
